"""The `openai` engine: a remote OpenAI-compatible server."""
