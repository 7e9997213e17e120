"""The coordinator and the engine worker."""
