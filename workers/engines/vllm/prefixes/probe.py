"""Proves that a row which reads another's part of a cache block gets the answer that it would have got alone."""

from math import inf

from headrace.jobs.endpoints import COMPLETIONS, Body
from headrace.jobs.records import Reply
from headrace.workers.engines.protocol import Unsuitable
from headrace.workers.engines.vllm.prefixes.rows import MARK
from headrace.workers.engines.vllm.serving import Serving

AS_FIELD = {"vllm_xargs": MARK}

# Shorter than any block, and what comes next is plain only to a model that can read the start.
_PROBE = "zebra quartz, zebra quartz, zebra"
# Of a log-probability. Half-precision arithmetic differs by less.
_TOLERANCE = 0.3


class Probe:
    def __init__(self, serving: Serving) -> None:
        self._serving = serving

    def probes(self) -> list[Body]:
        return [{"model": self._serving.name, "prompt": _PROBE, "max_tokens": 1, "temperature": 0, "logprobs": 5}]

    def agrees(self, quick: Body, usual: Body) -> bool:
        if _cached(quick) <= _cached(usual):
            raise Unsuitable("The engine reports no more of a prompt as cached with it than without.")
        ours, theirs = _logprobs(quick), _logprobs(usual)
        favourites = {max(each, key=each.__getitem__) for each in (ours, theirs)}
        return all(abs(ours.get(token, -inf) - theirs.get(token, -inf)) <= _TOLERANCE for token in favourites)

    async def answer(self, body: Body) -> Reply:
        # The first leaves its block for the second.
        await self._serving.answer(COMPLETIONS, body | AS_FIELD)
        return await self._serving.answer(COMPLETIONS, body | AS_FIELD)


def _cached(reply: Body) -> int:
    return (reply["usage"]["prompt_tokens_details"] or {}).get("cached_tokens") or 0


def _logprobs(reply: Body) -> dict[str, float]:
    likeliest: dict[str, float] = reply["choices"][0]["logprobs"]["top_logprobs"][0]
    return likeliest
