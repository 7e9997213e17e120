"""Lets only as many streaming-input sessions run as the KV cache can hold.

vLLM cannot evict a session between its turns, so sessions that filled the cache would deadlock. Room is counted in
blocks, of which a session takes some in every group of layers. vLLM's size of the cache in tokens is right only for
requests as long as the context, which overstates the room of a model with sliding windows or a recurrent state.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from headrace.workers.engines.vllm import compat

# A Mamba group holds the states of the last three steps, and one that is kept for the prefix cache.
_MOST_STATES = 4
# During a step, a request may also hold the source of a copy and a checkpoint. Sessions can take turns at those.
_SPARE_BLOCKS_PER_GROUP = 2


class _Group(msgspec.Struct):
    kind: str
    block_size: int
    sliding_window: int | None

    def most_blocks(self, tokens: int, in_flight_tokens: int) -> int:
        """The most blocks that a request of this length holds between two steps."""
        blocks = -(-tokens // self.block_size)
        if self.kind == "mamba":
            return min(blocks, _MOST_STATES)
        # A full-attention group may name a window too, and keeps every block.
        if self.kind == "sliding_window" and self.sliding_window:
            # The tokens of the latest steps are freed only at the next step, and a window may start inside a block.
            return min(blocks, -(-(self.sliding_window + in_flight_tokens) // self.block_size) + 1)
        return blocks


class SessionBudget:
    """For an engine that is not data-parallel."""

    def __init__(self, llm: compat.AsyncLLM) -> None:
        self._llm = llm
        self._in_flight_tokens: int = llm.vllm_config.max_in_flight_tokens
        # vLLM keeps one block as its null block.
        self._blocks: int = llm.vllm_config.cache_config.num_gpu_blocks - 1
        self._groups: list[_Group] = []
        self._reserved = 0
        self._freed = asyncio.Event()
        self._queue = asyncio.Lock()

    @asynccontextmanager
    async def reserve(self, tokens: int) -> AsyncIterator[None]:
        """Wait, in order of arrival, for room for a session of at most this many tokens. A lone session always runs."""
        async with self._queue:
            if not self._groups:
                self._groups = msgspec.convert(await compat.cache_groups(self._llm), list[_Group])
            blocks = sum([group.most_blocks(tokens, self._in_flight_tokens) for group in self._groups])
            room = self._blocks - _SPARE_BLOCKS_PER_GROUP * len(self._groups)
            while self._reserved and self._reserved + blocks > room:
                self._freed.clear()
                await self._freed.wait()
            self._reserved += blocks
        try:
            yield
        finally:
            self._reserved -= blocks
            self._freed.set()
