"""Registers the architectures that Headrace adds to vLLM, unless the installed vLLM has them."""

from headrace.workers.engines.vllm.compat import ModelConfig, ModelRegistry

_OURS = {"DistilBertForSequenceClassification": f"{__package__}.distilbert:DistilBertForSequenceClassification"}
ADDED = {name: target for name, target in _OURS.items() if name not in ModelRegistry.get_supported_archs()}


def register() -> None:
    """Register them in this process. Nothing is imported until a model needs it."""
    for name in ADDED.keys() - ModelRegistry.get_supported_archs():
        ModelRegistry.register_model(name, ADDED[name])


def pass_on(model_config: ModelConfig) -> None:
    """Have the engine's other processes register them too."""
    model_config.model_class_overrides |= {name: ADDED[name] for name in model_config.architectures if name in ADDED}
