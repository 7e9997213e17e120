"""Quicker ways to answer some rows, each checked against vLLM's serving path."""
