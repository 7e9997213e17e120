"""Parquet, and Arrow's own files."""
