"""A BERT classifier reads only each row's first token, so its last layer need not finish the other tokens."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from torch import Tensor
from torch.nn import Module

from headrace.jobs.endpoints import CLASSIFY, Body
from headrace.jobs.records import Reply
from headrace.workers.engines.protocol import Offer, Unsuitable, is_near, rule_out
from headrace.workers.engines.vllm import compat
from headrace.workers.engines.vllm.serving import Serving

_EXTENSION = f"{__name__}.WorkerExtension"
_ARCHITECTURES = {f"{family}ForSequenceClassification" for family in ("Bert", "DistilBert", "Roberta", "XLMRoberta")}


def install(config: compat.VllmConfig) -> None:
    with suppress(Unsuitable):
        _check_suits(config)
        config.parallel_config.worker_extension_cls = _EXTENSION


def offer(serving: Serving) -> Offer:
    return Offer("first_token", CLASSIFY, partial(_Probe, serving), start=partial(_switch, serving, True))


def _check_suits(config: compat.VllmConfig) -> None:
    model = config.model_config
    if model.architecture not in _ARCHITECTURES or model.pooler_config.seq_pooling_type != "CLS":
        raise Unsuitable("The model is not a BERT that reads its first token.")
    reasons = {
        "The model is compiled.": not model.enforce_eager,
        "An adapter's weights are applied by each token's place in the batch.": config.lora_config,
        "The engine has a worker_extension_cls.": config.parallel_config.worker_extension_cls not in ("", _EXTENSION),
    }
    rule_out(reasons)


class _Probe:
    def __init__(self, serving: Serving) -> None:
        _check_suits(serving.llm.vllm_config)
        self._serving = serving

    def probes(self) -> list[Body]:
        # Several texts share a batch, so most first tokens lie in the middle of it.
        texts = ["The Mill's wheel turns well.", "No.", "Nothing runs down the race, and the wheel has rotted."]
        return [{"model": self._serving.name, "input": texts, "use_activation": False}]

    def agrees(self, quick: Body, usual: Body) -> bool:
        ours, theirs = ([logit for item in reply["data"] for logit in item["probs"]] for reply in (quick, usual))
        return is_near(ours, theirs)

    async def answer(self, body: Body) -> Reply:
        await _switch(self._serving, True)
        try:
            return await self._serving.answer(CLASSIFY, body)
        finally:
            await _switch(self._serving, False)


async def _switch(serving: Serving, is_on: bool) -> None:
    await serving.llm.collective_rpc("headrace_first_token", args=(is_on,))


class WorkerExtension:
    """vLLM mixes this class into its worker, which runs the model. Nothing changes until `_switch` asks."""

    get_model: Callable[[], Module]

    def headrace_first_token(self, is_on: bool) -> None:
        if is_on:
            self._headrace_hooks = _LastLayerHooks(self.get_model())
        else:
            for handle in self._headrace_hooks.handles:
                handle.remove()


class _LastLayerHooks:
    """The layer's code differs between versions, so these hooks run that code itself, on fewer tokens."""

    def __init__(self, model: Module) -> None:
        *_, layer = (module for module in model.modules() if type(module) is compat.BertLayer)
        self.handles = [
            model.register_forward_pre_hook(self._find_firsts, with_kwargs=True),
            # After attention, no token depends on another.
            layer.attention.output.register_forward_pre_hook(self._narrow),
            layer.register_forward_hook(self._widen),
        ]

    def _find_firsts(self, model: Module, args: object, kwargs: dict[str, Tensor]) -> None:
        self._firsts = kwargs["positions"] == 0

    def _narrow(self, module: Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(states[self._firsts] for states in inputs)

    def _widen(self, layer: Module, inputs: tuple[Tensor], finished: Tensor) -> Tensor:
        (states,) = inputs
        states[self._firsts] = finished
        return states
