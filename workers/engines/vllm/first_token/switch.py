"""Decides whether it suits a model, proves it, and turns it on."""

import math
from functools import partial
from typing import Any

from headrace.jobs.endpoints import CLASSIFY, Body
from headrace.jobs.records import Reply
from headrace.workers.engines.protocol import Offer, Unsuitable
from headrace.workers.engines.vllm.serving import Serving

_EXTENSION = f"{__package__}.core.Extension"
_ARCHITECTURES = {f"{family}ForSequenceClassification" for family in ("Bert", "DistilBert", "Roberta", "XLMRoberta")}
_TOLERANCE = 0.03


def install(config: Any) -> None:
    """Takes a VllmConfig before its core starts."""
    if not _objection(config):
        config.parallel_config.worker_extension_cls = _EXTENSION


def offer(serving: Serving) -> Offer:
    return Offer("first_token", CLASSIFY, partial(_Probe, serving), start=partial(_switch, serving, True))


def _objection(config: Any) -> str | None:
    model = config.model_config
    if model.architecture not in _ARCHITECTURES or model.pooler_config.seq_pooling_type != "CLS":
        return "The model is not a BERT that reads its first token."
    reasons = {
        "The model is compiled.": not model.enforce_eager,
        "An adapter's weights are applied by each token's place in the batch.": config.lora_config,
        "The engine has a worker_extension_cls.": config.parallel_config.worker_extension_cls not in ("", _EXTENSION),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


class _Probe:
    def __init__(self, serving: Serving) -> None:
        if objection := _objection(serving.llm.vllm_config):
            raise Unsuitable(objection)
        self._serving = serving

    def probes(self) -> list[Body]:
        # Several texts share a batch, so not every first token is the batch's.
        texts = ["The Mill's wheel turns well.", "No.", "Nothing runs down the race, and the wheel has rotted."]
        return [{"model": self._serving.name, "input": texts, "use_activation": False}]

    def agrees(self, quick: Body, usual: Body) -> bool:
        ours, theirs = ([logit for item in reply["data"] for logit in item["probs"]] for reply in (quick, usual))
        return math.dist(ours, theirs) <= _TOLERANCE * math.hypot(*theirs)

    async def answer(self, body: Body) -> Reply:
        await _switch(self._serving, True)
        try:
            return await self._serving.answer(CLASSIFY, body)
        finally:
            await _switch(self._serving, False)


async def _switch(serving: Serving, is_on: bool) -> None:
    await serving.llm.collective_rpc("headrace_first_token", args=(is_on,))
