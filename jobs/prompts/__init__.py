"""Turns a table's rows into prompts: templates, media, truncating, chunking and tokens."""
