"""A sort that holds any number of items in flat memory: sorted runs on disk, then a merge."""

import heapq
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Generic, TypeVar

from headrace.base.formats import Format
from headrace.jobs.frames import Frames, grouped

# Larger runs are slower to sort, since they do not fit in a processor's cache.
_RUN_BYTES = 16 * 2**20
# What Python spends on an item, beyond its bytes.
_ITEM_OVERHEAD = 250
_FRAME_BYTES = 48 * 2**10
_FAN_IN = 256
# A merge holds an item of every run, so large items are merged from fewer runs at a time.
_MERGE_BYTES = 48 * 2**20
_RUN = Format("A sorted run", 1)
# A run is read once. This level takes out long repeats, such as a shared prompt, in a seventh of the usual time.
_ZSTD_LEVEL = -20

T = TypeVar("T")


class _Level:
    """Runs of about one size, end to end. Their file has no name, so a killed process leaves nothing on disk."""

    def __init__(self, scratch: Path | None) -> None:
        self.file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        self.ends: list[int] = []
        # The size of each run's largest item.
        self.largest: list[int] = []

    def write(self, frames: Iterable[bytes], largest: int) -> None:
        self.file.writelines(frames)
        self.file.flush()
        self.ends.append(self.file.tell())
        self.largest.append(largest)

    def runs(self) -> list["_Run"]:
        return [_Run(self.file.fileno(), start, end) for start, end in pairwise([0, *self.ends])]


def _is_full(*levels: _Level) -> bool:
    """Whether merging these would take all the memory that a merge may have. Two runs must always merge."""
    largest = [size for level in levels for size in level.largest]
    return len(largest) > 1 and sum(largest) > _MERGE_BYTES


@dataclass
class _Run:
    descriptor: int
    at: int
    end: int

    def read(self, size: int) -> bytes:
        data = os.pread(self.descriptor, min(size, self.end - self.at), self.at)
        self.at += len(data)
        return data


class Sorter(Generic[T]):
    """Takes items that MessagePack can hold, and gives them back once, in order. Equal ones keep their order.

    `size` counts an item's bytes.
    """

    def __init__(
        self,
        kind: type[T],
        size: Callable[[T], int],
        scratch: Path | None,
        key: Callable[[T], Any] | None = None,
        run_bytes: int = _RUN_BYTES,
    ) -> None:
        self._frames = Frames(kind, _RUN, _ZSTD_LEVEL)
        self._size = size
        self._scratch = scratch
        self._key: Any = key
        self._run_bytes = run_bytes
        self._items: list[T] = []
        self._bytes = 0
        self._largest = 0
        self._levels: list[_Level] = []

    def add(self, item: T) -> None:
        self._items.append(item)
        size = self._size(item)
        if size > self._largest:
            self._largest = size
        self._bytes += size + _ITEM_OVERHEAD
        if self._bytes >= self._run_bytes:
            self._spill()

    def __iter__(self) -> Iterator[T]:
        if self._levels:
            self._spill()
            while _is_full(*self._levels):
                self._promote(next(depth for depth, level in enumerate(self._levels) if level.ends))
            levels, self._levels = self._levels, []
            return self._merge(levels[::-1])
        items, self._items = sorted(self._items, key=self._key), []
        return iter(items)

    def _spill(self) -> None:
        self._items.sort(key=self._key)
        self._write_run(self._items, self._largest, 0)
        self._items, self._bytes, self._largest = [], 0, 0
        depth = 0
        while len(self._levels[depth].ends) == _FAN_IN or _is_full(self._levels[depth]):
            self._promote(depth)
            depth += 1

    def _promote(self, depth: int) -> None:
        """Merge a level's runs into one run of the next."""
        level, self._levels[depth] = self._levels[depth], _Level(self._scratch)
        self._write_run(self._merge([level]), max(level.largest), depth + 1)

    def _write_run(self, items: Iterable[T], largest: int, depth: int) -> None:
        if depth == len(self._levels):
            self._levels.append(_Level(self._scratch))
        self._levels[depth].write(map(self._frames.pack, grouped(items, self._size, _FRAME_BYTES)), largest)

    def _merge(self, levels: list[_Level]) -> Iterator[T]:
        try:
            runs = [self._frames.read(run) for level in levels for run in level.runs()]
            yield from heapq.merge(*runs, key=self._key)
        finally:
            for level in levels:
                level.file.close()
