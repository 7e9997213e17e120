"""A BERT classifier reads only each row's first token, so its last layer need not finish the others."""

from headrace.workers.engines.vllm.shortcuts.first_token.switch import install, offer

__all__ = ["install", "offer"]
