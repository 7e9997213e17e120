"""Sends the requests of one turn of the loop to vLLM's core as one message.

vLLM sends a message for each request. With short rows, that takes a tenth of the time at both ends.
"""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from functools import cache

from headrace.jobs.endpoints import BY_PATH, CLASSIFY, COMPLETIONS, EMBEDDINGS, Body
from headrace.jobs.records import Reply
from headrace.workers.engines.protocol import Offer, rule_out
from headrace.workers.engines.vllm import compat
from headrace.workers.engines.vllm.serving import Serving

_MOST_REQUESTS = 64


def offer(serving: Serving) -> Offer:
    endpoint = next(filter(serving.serves, (COMPLETIONS, EMBEDDINGS)), CLASSIFY)
    sender = cache(lambda: _Sender(serving.llm))
    return Offer("bulk", endpoint, lambda: _Probe(serving, endpoint, sender()), start=lambda: sender().start())


class _Sender:
    def __init__(self, llm: compat.AsyncLLM) -> None:
        rule_out({"The engine is data-parallel.": llm.vllm_config.parallel_config.data_parallel_size > 1})
        self._link = compat.CoreLink(llm)
        self._waiting: list[tuple[compat.EngineCoreRequest, bytes]] = []
        self._sent = asyncio.get_running_loop().create_future()
        self._sent.set_result(None)

    async def start(self) -> None:
        await self._link.check_core_unpacks()
        self._link.divert(self._add, self._flush)

    def stop(self) -> None:
        self._link.restore()

    def _add(self, request: compat.EngineCoreRequest, encoded: bytes) -> Awaitable[None]:
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._flush)
        self._waiting.append((request, encoded))
        if len(self._waiting) == _MOST_REQUESTS:
            self._flush()
        return self._sent

    def _flush(self) -> None:
        if self._waiting:
            *others, (last, _) = self._waiting
            self._waiting = []
            with suppress(compat.EngineDeadError):  # vLLM fails every request that is in flight.
                self._link.send_together([encoded for _, encoded in others], last)


class _Probe:
    def __init__(self, serving: Serving, endpoint: str, sender: _Sender) -> None:
        self._serving = serving
        self._endpoint = BY_PATH[endpoint]
        self._sender = sender

    def probes(self) -> list[Body]:
        body = {"model": self._serving.name, self._endpoint.prompt_field: ["The Mill's wheel turns.", "No.", "Water"]}
        self._endpoint.apply_default_cap(body, 1)
        return [body]

    def agrees(self, quick: Body, usual: Body) -> bool:
        """Only the way to the core differs, and the usage has shown that each prompt arrived whole."""
        return len(self._endpoint.samples(quick)) == len(self._endpoint.samples(usual))

    async def answer(self, body: Body) -> Reply:
        await self._sender.start()
        try:
            return await self._serving.answer(self._endpoint.path, body)
        finally:
            self._sender.stop()
