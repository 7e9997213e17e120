"""An external merge sort, which holds any number of items in flat memory."""

import heapq
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from headrace.base.versions import Format
from headrace.formats.frames import Frames, grouped

# Larger runs are slower to sort, since they do not fit in a processor's cache.
_RUN_BYTES = 16 * 2**20
# What Python spends on an item, beyond its bytes.
_ITEM_OVERHEAD = 250
_FRAME_BYTES = 48 * 2**10
_FAN_IN = 256
# A merge holds an item of every run, so large items are merged from fewer runs at a time.
_MERGE_BYTES = 64 * 2**20
_RUN = Format("A sorted run", 1)
# A run is read once. This zstd level removes long repeats, such as a shared prompt, in a seventh of the usual time.
_ZSTD_LEVEL = -20

T = TypeVar("T")


@dataclass
class _Run:
    """A sorted byte range of a level's file, which is read once. `largest` is the size of its largest item."""

    descriptor: int
    at: int
    end: int
    largest: int

    def read(self, size: int) -> bytes:
        data = os.pread(self.descriptor, min(size, self.end - self.at), self.at)
        self.at += len(data)
        return data


class _Level:
    """Runs of about one size, end to end. Their file has no name, so a killed process leaves nothing on disk."""

    def __init__(self, scratch: Path | None) -> None:
        self.file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        self.runs: list[_Run] = []

    def write(self, frames: Iterable[bytes], largest: int) -> None:
        start = self.file.tell()
        self.file.writelines(frames)
        self.file.flush()
        self.runs.append(_Run(self.file.fileno(), start, self.file.tell(), largest))


def _merges(runs: list[_Run]) -> list[list[_Run]]:
    """Neighbouring runs, in groups that one merge has the memory for. A merge takes at least two runs."""
    groups: list[list[_Run]] = [[]]
    held = 0
    for run in runs:
        if len(groups[-1]) > 1 and held + run.largest > _MERGE_BYTES:
            groups.append([])
            held = 0
        groups[-1].append(run)
        held += run.largest
    return groups


def _oldest_first(levels: list[_Level]) -> list[_Run]:
    return [run for level in reversed(levels) for run in level.runs]


class Sorter(Generic[T]):
    """A stable sort of items that MessagePack can hold, to be iterated once. `size` counts an item's bytes."""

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
            while len(_merges(_oldest_first(self._levels))) > 1:
                self._promote(next(depth for depth, level in enumerate(self._levels) if level.runs))
            levels, self._levels = self._levels, []
            return self._drain(levels)
        items, self._items = sorted(self._items, key=self._key), []
        return iter(items)

    def _spill(self) -> None:
        self._items.sort(key=self._key)
        self._write_run(self._items, self._largest, 0)
        self._items, self._bytes, self._largest = [], 0, 0
        depth = 0
        while len(self._levels[depth].runs) >= _FAN_IN:
            self._promote(depth)
            depth += 1

    def _promote(self, depth: int) -> None:
        """Merge a level's runs into fewer runs of the next."""
        level, self._levels[depth] = self._levels[depth], _Level(self._scratch)
        with level.file:
            for runs in _merges(level.runs):
                self._write_run(self._merge(runs), max(run.largest for run in runs), depth + 1)

    def _write_run(self, items: Iterable[T], largest: int, depth: int) -> None:
        if depth == len(self._levels):
            self._levels.append(_Level(self._scratch))
        self._levels[depth].write(map(self._frames.pack, grouped(items, self._size, _FRAME_BYTES)), largest)

    def _merge(self, runs: list[_Run]) -> Iterable[T]:
        return heapq.merge(*map(self._frames.read, runs), key=self._key)

    def _drain(self, levels: list[_Level]) -> Iterator[T]:
        try:
            yield from self._merge(_oldest_first(levels))
        finally:
            for level in levels:
                level.file.close()
