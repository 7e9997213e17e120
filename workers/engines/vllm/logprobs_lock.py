"""Keeps requests for listed tokens' logprobs and requests for the top logprobs out of the same step.

In a step where one request lists its tokens, vLLM's old model runner gives the others no top logprobs.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from headrace.jobs.endpoints import Body

LISTED = "listed"
TOP = "top"


def logprobs_kind(body: Body) -> str | None:
    if body.get("logprob_token_ids"):
        return LISTED
    # A completion's `logprobs` is a count of top tokens.
    return TOP if body.get("top_logprobs") or body.get("logprobs") or body.get("use_beam_search") else None


class LogprobsLock:
    """Requests of one kind share the lock. It is first come, first served, so neither kind starves."""

    def __init__(self, is_needed: bool) -> None:
        self._is_needed = is_needed
        self._kind: str | None = None
        self._holders = 0
        self._queue = asyncio.Lock()
        self._released = asyncio.Event()

    @asynccontextmanager
    async def held_for(self, kind: str | None) -> AsyncIterator[None]:
        if kind is None or not self._is_needed:
            yield
            return
        async with self._queue:
            if self._holders and kind != self._kind:
                await self._released.wait()
            self._kind = kind
            self._holders += 1
            self._released.clear()
        try:
            yield
        finally:
            self._holders -= 1
            if not self._holders:
                self._released.set()
