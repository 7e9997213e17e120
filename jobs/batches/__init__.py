"""Batches of whole requests: OpenAI's files, and Anthropic's lists."""
