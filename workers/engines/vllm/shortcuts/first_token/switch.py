"""Decides whether it suits a model, proves it, and turns it on."""

from contextlib import suppress
from functools import partial
from typing import Any

from headrace.jobs.endpoints import CLASSIFY, Body
from headrace.jobs.records import Reply
from headrace.workers.engines.protocol import Offer, Unsuitable, is_near, rule_out
from headrace.workers.engines.vllm.serving import Serving

_EXTENSION = f"{__package__}.core.Extension"
_ARCHITECTURES = {f"{family}ForSequenceClassification" for family in ("Bert", "DistilBert", "Roberta", "XLMRoberta")}


def install(config: Any) -> None:
    """Takes a VllmConfig before its core starts."""
    with suppress(Unsuitable):
        _check_suits(config)
        config.parallel_config.worker_extension_cls = _EXTENSION


def offer(serving: Serving) -> Offer:
    return Offer("first_token", CLASSIFY, partial(_Probe, serving), start=partial(_switch, serving, True))


def _check_suits(config: Any) -> None:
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
        # Several texts share a batch, so not every first token is the batch's.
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
