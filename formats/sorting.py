"""An external merge sort, which holds any number of items in flat memory."""

import os
import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from headrace.base.versions import Format
from headrace.formats.frames import RECORD_OVERHEAD, Frames, grouped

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


class PackedRun(NamedTuple):
    """Sorted items, which another process may have made. `largest` is the size of the largest."""

    frames: list[bytes]
    largest: int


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


class _Merging(Generic[T]):
    """The next items of one run."""

    def __init__(self, frames: Iterator[list[T]]) -> None:
        self.items: list[T] = []
        self.has_more = True
        self._frames = frames
        self._low = 0

    def top_up(self) -> None:
        if self.has_more and len(self.items) <= self._low:
            frame = next(self._frames, [])
            self.items += frame
            self.has_more, self._low = bool(frame), len(frame) // 2


def merged(runs: Iterable[Iterator[list[T]]], key: Any) -> Iterator[list[T]]:
    """A stable merge of runs that come in frames. Sorting many items at once is several times as fast as a heap."""
    merging = [_Merging(frames) for frames in runs]
    while merging:
        for run in merging:
            run.top_up()
        # No item that is still unread comes before the least of these.
        ends = [(key(run.items[-1]), n) for n, run in enumerate(merging) if run.has_more]
        bound, bounding = min(ends, default=(None, None))
        taken: list[T] = []
        for n, run in enumerate(merging):
            end = len(run.items)
            if bounding is not None:
                find: Any = bisect_right if n <= bounding else bisect_left
                end = find(run.items, bound, key=key)
            taken += run.items[:end]
            del run.items[:end]
        taken.sort(key=key)
        yield taken
        merging = [run for run in merging if run.items or run.has_more]


class Sorter(Generic[T]):
    """A stable sort of items that MessagePack can hold, to be iterated once. `size` counts an item's bytes."""

    def __init__(
        self,
        kind: type[T],
        size: Callable[[T], int],
        scratch: Path | None,
        key: Callable[[T], Any],
        run_bytes: int = _RUN_BYTES,
    ) -> None:
        self._frames = Frames(kind, _RUN, _ZSTD_LEVEL)
        self._size = size
        self._scratch = scratch
        self._key = key
        self._run_bytes = run_bytes
        self._items: list[T] = []
        self._bytes = 0
        self._levels: list[_Level] = []

    def add(self, item: T) -> None:
        self._items.append(item)
        self._bytes += self._size(item) + _ITEM_OVERHEAD
        if self._bytes >= self._run_bytes:
            self._spill()

    def extend(self, items: Sequence[T]) -> None:
        size = sum(map(self._size, items)) + _ITEM_OVERHEAD * len(items)
        if self._bytes + size < self._run_bytes:
            self._items += items
            self._bytes += size
            return
        # Items may share their bytes, as folded rows do, so a run of them all might not fit in memory.
        for item in items:
            self.add(item)

    def pack(self, items: list[T]) -> PackedRun:
        """Sort some items apart from this sorter's own, for `add_run`."""
        items.sort(key=self._key)
        sizes = list(map(self._size, items))
        ends = list(accumulate([size + RECORD_OVERHEAD for size in sizes], initial=0))
        frames, at = [], 0
        while at < len(items):
            end = bisect_left(ends, ends[at] + _FRAME_BYTES)
            frames.append(self._frames.pack(items[at:end]))
            at = end
        return PackedRun(frames, max(sizes, default=0))

    def unpack(self, run: PackedRun) -> Iterator[T]:
        return chain.from_iterable(map(self._frames.unpack, run.frames))

    def add_run(self, run: PackedRun) -> None:
        self._spill()
        self._add_run(run)

    def __iter__(self) -> Iterator[T]:
        if self._levels:
            self._spill()
            while len(_merges(_oldest_first(self._levels))) > 1:
                self._promote(next(depth for depth, level in enumerate(self._levels) if level.runs))
            levels, self._levels = self._levels, []
            return chain.from_iterable(self._drain(levels))
        items, self._items = sorted(self._items, key=self._key), []
        return iter(items)

    def _spill(self) -> None:
        items, self._items, self._bytes = self._items, [], 0
        self._add_run(self.pack(items))

    def _add_run(self, run: PackedRun) -> None:
        if not run.frames:
            return
        self._write_run(run.frames, run.largest, 0)
        depth = 0
        while len(self._levels[depth].runs) >= _FAN_IN:
            self._promote(depth)
            depth += 1

    def _promote(self, depth: int) -> None:
        """Merge a level's runs into fewer runs of the next."""
        level, self._levels[depth] = self._levels[depth], _Level(self._scratch)
        with level.file:
            for runs in _merges(level.runs):
                groups = grouped(chain.from_iterable(self._merge(runs)), self._size, _FRAME_BYTES)
                self._write_run(map(self._frames.pack, groups), max(run.largest for run in runs), depth + 1)

    def _write_run(self, frames: Iterable[bytes], largest: int, depth: int) -> None:
        if depth == len(self._levels):
            self._levels.append(_Level(self._scratch))
        self._levels[depth].write(frames, largest)

    def _merge(self, runs: list[_Run]) -> Iterator[list[T]]:
        return merged(map(self._frames.frames, runs), self._key)

    def _drain(self, levels: list[_Level]) -> Iterator[list[T]]:
        try:
            yield from self._merge(_oldest_first(levels))
        finally:
            for level in levels:
                level.file.close()
