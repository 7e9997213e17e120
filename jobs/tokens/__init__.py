"""Text as a model reads it, with no engine: counted, and cut by its tokens."""
