"""Tells vLLM of the architectures that Headrace adds, unless it has come to have them itself."""

from typing import Any

from vllm import ModelRegistry

_OURS = {"DistilBertForSequenceClassification": f"{__package__}.distilbert:DistilBertForSequenceClassification"}
ADDED = {name: target for name, target in _OURS.items() if name not in ModelRegistry.get_supported_archs()}


def register() -> None:
    """In this process. Nothing is imported until a model needs it."""
    for name in ADDED.keys() - ModelRegistry.get_supported_archs():
        ModelRegistry.register_model(name, ADDED[name])


def pass_on(model_config: Any) -> None:
    """To the engine's other processes."""
    model_config.model_class_overrides |= {name: ADDED[name] for name in model_config.architectures if name in ADDED}
