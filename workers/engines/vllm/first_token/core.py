"""The part that runs beside the model. Nothing changes until the front end asks."""

from collections.abc import Callable
from typing import Any


class Extension:
    """vLLM mixes this into its worker."""

    get_model: Callable[[], Any]

    def headrace_first_token(self, is_on: bool) -> None:
        if is_on:
            self._headrace_layer = _LastLayer(self.get_model())
        else:
            self._headrace_layer.restore()


class _LastLayer:
    def __init__(self, model: Any) -> None:
        *_, self._layer = (module for module in model.modules() if type(module).__name__ == "BertLayer")
        self._hook = model.register_forward_pre_hook(self._find_firsts, with_kwargs=True)
        self._layer.forward = self._forward

    def restore(self) -> None:
        self._hook.remove()
        del self._layer.forward

    def _find_firsts(self, model: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self._firsts = kwargs["positions"] == 0

    def _forward(self, states: Any) -> Any:
        layer, firsts = self._layer, self._firsts
        # Only attention looks from one token to another.
        context = layer.attention.self(states)
        attended = layer.attention.output(context[firsts], states[firsts])
        states[firsts] = layer.output(layer.intermediate(attended), attended)
        return states
