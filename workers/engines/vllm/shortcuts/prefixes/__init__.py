"""Shares prompts' prefixes to the token, where vLLM shares only whole blocks."""

from headrace.workers.engines.vllm.shortcuts.prefixes.installing import install
from headrace.workers.engines.vllm.shortcuts.prefixes.rows import MARK

__all__ = ["MARK", "install"]
