"""Decides which rows wait a step, to copy the start of a block that this step will write for another row.

Copies are made before a step's forward pass, so rows of one step can share only whole blocks.
A row that waits is a follower. It keeps its place in the queue, and its leader is ahead of it, so no row starves.
"""

from bisect import insort
from collections.abc import Hashable
from typing import Generic, TypeVar

import msgspec

from headrace.workers.engines.vllm.shortcuts.prefixes.sources import TOKEN_BYTES, Entry, nearest

# Waiting may add a step, whose fixed cost is taken to be that of this many tokens.
_STEP_TOKENS = 64
# Saving less than this share of a step's work is not worth the delay.
_LEAST_SHARE = 0.05
# A row that waits is forecast again, so it must save at least this share of its own work.
_LEAST_GAIN = 0.05

Row = TypeVar("Row")


class Lookup(msgspec.Struct, gc=False):
    """What the cache has for a row."""

    # A key for the whole blocks that are cached, and the row's packed tokens after those blocks.
    parent: Hashable
    rest: bytes
    # How many tokens of `rest` the row could copy now.
    copyable: int
    # How many of the cached blocks count as free until the row takes them.
    idle_blocks: int


class StepForecast(Generic[Row]):
    """Rows are added in the scheduler's order. A wrong forecast costs only time."""

    def __init__(self, block_size: int, slots: int, tokens: int, blocks: int) -> None:
        """The step has room for this many more requests, tokens and blocks."""
        self.out_of_blocks = False
        self._block_size = block_size
        self._slots = slots
        self._tokens = tokens
        self._blocks = blocks
        self._leaders: dict[Hashable, list[Entry]] = {}
        self._followers: list[Row] = []
        self._saved = 0
        self._work = 0

    def is_settled(self) -> bool:
        return self._slots <= 0 or self._tokens <= 0 or self.out_of_blocks

    def add_running(self, lookup: Lookup, tokens_left: int) -> None:
        """Count a row that is part way through its prompt."""
        insort(self._leaders.setdefault(lookup.parent, []), (lookup.rest, ()))
        self._tokens -= tokens_left

    def admit(self, tokens: int) -> None:
        """Count a waiting row that will start in this step."""
        self._slots -= 1
        self._tokens -= tokens

    def add_waiting(self, row: Row, lookup: Lookup) -> None:
        rest = lookup.rest
        length = len(rest) // TOKEN_BYTES
        leaders = self._leaders.setdefault(lookup.parent, [])
        # `now` tokens are shared if the row starts in this step, and `later` if it waits for a leader.
        later = min(nearest(leaders, rest)[0], length - 1) if leaders else 0
        whole_blocks = later // self._block_size
        now = max(lookup.copyable, whole_blocks * self._block_size)
        # Followers' blocks are reserved too, or later rows would take them and keep the followers waiting.
        self._blocks -= lookup.idle_blocks + length // self._block_size + 1 - whole_blocks
        if self._blocks < 0:
            self.out_of_blocks = True
            return
        self._work += length - now
        if later - now >= (length - now) * _LEAST_GAIN:
            self._followers.append(row)
            self._saved += later - now
        else:
            insort(leaders, (rest, ()))
            self._slots -= 1
            self._tokens -= length - now

    def followers(self) -> list[Row]:
        """The rows that should wait."""
        filled_anyway = self._slots <= 0 or self._tokens <= 0
        price = 0 if filled_anyway else _STEP_TOKENS
        return self._followers if self._saved >= max(price, self._work * _LEAST_SHARE) else []
