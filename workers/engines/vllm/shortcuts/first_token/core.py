"""The part that runs beside the model. Nothing changes until the front end asks."""

from collections.abc import Callable
from typing import Any


class Extension:
    """vLLM mixes this into its worker."""

    get_model: Callable[[], Any]

    def headrace_first_token(self, is_on: bool) -> None:
        if is_on:
            self._headrace_hooks = _LastLayer().hook(self.get_model())
        else:
            for hook in self._headrace_hooks:
                hook.remove()


class _LastLayer:
    """The layer's own code runs, on fewer tokens, since that code differs between versions."""

    def hook(self, model: Any) -> list[Any]:
        *_, layer = (module for module in model.modules() if type(module).__name__ == "BertLayer")
        return [
            model.register_forward_pre_hook(self._find_firsts, with_kwargs=True),
            # From here on, no token looks at another.
            layer.attention.output.register_forward_pre_hook(self._narrow),
            layer.register_forward_hook(self._widen),
        ]

    def _find_firsts(self, model: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self._firsts = kwargs["positions"] == 0

    def _narrow(self, module: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(states[self._firsts] for states in inputs)

    def _widen(self, layer: Any, inputs: tuple[Any, ...], finished: Any) -> Any:
        (states,) = inputs
        states[self._firsts] = finished
        return states
