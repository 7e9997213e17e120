"""Tiny models of the families that people run, for vLLM's real model classes, caches and parsers."""
