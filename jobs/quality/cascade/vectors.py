"""The proxy's vectors, which are read a block at a time, and a bounded choice among them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
Integers: TypeAlias = NDArray[np.int64]
Scores: TypeAlias = NDArray[np.float64]


class Block(NamedTuple):
    """Rows that share a key are one request, and so have one answer. A key is as good as random."""

    rows: Integers
    keys: Integers
    vectors: Floats

    def at(self, places: Integers | NDArray[np.bool_]) -> "Block":
        return Block(self.rows[places], self.keys[places], self.vectors[places])

    def followed_by(self, other: "Block") -> "Block":
        rows, keys = np.concatenate([self.rows, other.rows]), np.concatenate([self.keys, other.keys])
        return Block(rows, keys, np.concatenate([self.vectors, other.vectors]))


# Each call reads every row that has a vector, in input order.
Vectors: TypeAlias = Callable[[], Iterator[Block]]


class Lowest:
    """Keeps the `count` rows that have the lowest scores. With `is_distinct`, no two have the same key."""

    def __init__(self, count: int, *, is_distinct: bool) -> None:
        self.block = Block(np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, 0), np.float32))
        self._scores: Scores = np.empty(0)
        self._count = count
        self._is_distinct = is_distinct

    def add(self, block: Block, scores: Scores) -> None:
        if len(self._scores) == self._count:
            # Few rows of a later block get in, and their vectors alone are copied.
            contends = scores <= self._scores[-1]
            block, scores = block.at(contends), scores[contends]
        if len(self._scores):
            block = self.block.followed_by(block)
            scores = np.concatenate([self._scores, scores])
        order = np.lexsort((block.keys, scores))
        if self._is_distinct:
            _, firsts = np.unique(block.keys[order], return_index=True)
            order = order[np.sort(firsts)]
        order = order[: self._count]
        self.block, self._scores = block.at(order), scores[order]
