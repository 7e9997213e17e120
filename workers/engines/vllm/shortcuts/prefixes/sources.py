"""An index of prefix sources: cache blocks that a row may copy, found by the tokens that they begin with."""

import struct
from bisect import bisect_left
from collections.abc import Hashable, Sequence
from functools import lru_cache

TOKEN_BYTES = 4
# This bound keeps an insertion quick, however large the cache.
_MOST_SIBLINGS = 2048

# The blocks that hold the same tokens for different groups of layers.
BlockIds = tuple[int, ...]
# Packed tokens, and their blocks. In a sorted list of entries, the best match is always a neighbour.
Entry = tuple[bytes, BlockIds]


@lru_cache(1024)
def _format(count: int) -> struct.Struct:
    return struct.Struct(f"{count}I")


def pack(tokens: Sequence[int]) -> bytes:
    return _format(len(tokens)).pack(*tokens)


def nearest(entries: list[Entry], text: bytes) -> tuple[int, BlockIds]:
    """The most tokens that a sorted entry shares with the start of `text`, and that entry's blocks."""
    place = bisect_left(entries, (text,))
    most = 0
    best: BlockIds = ()
    for other, blocks in entries[place - 1 if place else 0 : place + 1]:
        size = min(len(text), len(other))
        difference = int.from_bytes(text[:size]) ^ int.from_bytes(other[:size])
        shared = (size * 8 - difference.bit_length()) // (TOKEN_BYTES * 8)
        if shared > most:
            most, best = shared, blocks
    return most, best


class PrefixSources:
    """Written blocks, grouped by parent. A block's parent is a key for everything that comes before it."""

    def __init__(self) -> None:
        self.children: dict[Hashable, list[Entry]] = {}
        self.blocks: dict[int, tuple[Hashable, Entry]] = {}

    def add(self, parent: Hashable, text: bytes, blocks: BlockIds) -> None:
        entry = (text, blocks)
        for block in blocks:
            self.blocks[block] = (parent, entry)
        siblings = self.children.get(parent)
        if siblings is None:
            self.children[parent] = [entry]
            return
        place = bisect_left(siblings, entry)
        siblings.insert(place, entry)
        if len(siblings) > _MOST_SIBLINGS:
            # Rows come nearly sorted, so the entry furthest from the new one is the least useful.
            del siblings[0 if place > _MOST_SIBLINGS // 2 else -1]

    def forget(self, block: int) -> None:
        """Drop the entry that has this block, unless it went with another of its blocks."""
        if block not in self.blocks:
            return
        parent, entry = self.blocks[block]
        for each in entry[1]:
            del self.blocks[each]
        siblings = self.children.get(parent, [])
        place = bisect_left(siblings, entry)
        if siblings[place : place + 1] == [entry]:
            del siblings[place]
            if not siblings:
                del self.children[parent]
