"""Decides which rows wait a step, to copy the start of a block that this step will write for another row.

Copies are made before a step's forward pass, so rows of one step can share only whole blocks.
No row starves: it keeps its place in line, and waits only for a row that is ahead of it or already running.
"""

from bisect import insort
from collections.abc import Hashable
from typing import Generic, TypeVar

from headrace.workers.engines.vllm.shortcuts.prefixes.sources import TOKEN_BYTES, Entry, nearest

# Waiting may add a step, whose fixed cost is taken to be that of this many tokens.
_STEP_TOKENS = 64
# Nor is it worth the delay to save less than this share of the work.
_LEAST_SHARE = 0.05
# A row that waits is forecast again, so it must save at least this share of its own work.
_LEAST_GAIN = 0.1
# A forecast that has found next to nothing in this many rows gives up.
_SAMPLE = 32

Row = TypeVar("Row")
# A key for the blocks that a row finds cached; its tokens after those; how many of these it could copy now;
# and how many of those blocks count as free until it takes them.
Outlook = tuple[Hashable, bytes, int, int]


class Step(Generic[Row]):
    """A forecast of one step, which is told of rows in their order. A wrong one costs only time."""

    def __init__(self, block_size: int, seats: int, tokens: int, blocks: int) -> None:
        """The last three are what the step has room for."""
        self.out_of_blocks = False
        self._block_size = block_size
        self._seats = seats
        self._tokens = tokens
        self._blocks = blocks
        self._coming: dict[Hashable, list[Entry]] = {}
        self._followers: list[Row] = []
        self._saved = 0
        self._work = 0
        self._rows = 0

    def is_settled(self) -> bool:
        futile = self._rows >= _SAMPLE and self._saved < self._work * _LEAST_SHARE / 2
        return futile or self._seats <= 0 or self._tokens <= 0 or self.out_of_blocks

    def add_running(self, outlook: Outlook, tokens_left: int) -> None:
        """A row that is part way through its prompt."""
        parent, rest, _, _ = outlook
        insort(self._coming.setdefault(parent, []), (rest, 0))
        self._tokens -= tokens_left

    def add_stranger(self, tokens: int) -> None:
        """A waiting row that takes no part in this."""
        self._seats -= 1
        self._tokens -= tokens

    def add_waiting(self, row: Row, outlook: Outlook) -> None:
        parent, rest, cached, idle_blocks = outlook
        length = len(rest) // TOKEN_BYTES
        leaders = self._coming.setdefault(parent, [])
        later = min(nearest(leaders, rest)[0], length - 1) if leaders else 0
        whole_blocks = later // self._block_size
        now = max(cached, whole_blocks * self._block_size)
        # Followers count too. If later rows took their blocks, they would wait until those had finished.
        self._blocks -= idle_blocks + length // self._block_size + 1 - whole_blocks
        if self._blocks < 0:
            self.out_of_blocks = True
            return
        self._work += length - now
        self._rows += 1
        if later - now >= (length - now) * _LEAST_GAIN:
            self._followers.append(row)
            self._saved += later - now
        else:
            insort(leaders, (rest, 0))
            self._seats -= 1
            self._tokens -= length - now

    def followers(self) -> list[Row]:
        """The rows that should wait."""
        filled_anyway = self._seats <= 0 or self._tokens <= 0
        price = 0 if filled_anyway else _STEP_TOKENS
        return self._followers if self._saved >= max(price, self._work * _LEAST_SHARE) else []
