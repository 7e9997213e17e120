"""Real vLLM schedulers under a fake model runner. All of this runs on the engine's Python."""
