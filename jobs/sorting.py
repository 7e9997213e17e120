"""A sort that holds any number of items in flat memory: sorted runs on disk, then a merge."""

import heapq
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

from headrace.base.formats import Format
from headrace.jobs.frames import Frames, grouped

_RUN_BYTES = 32 * 2**20
# What Python spends on an item, beyond its bytes.
_ITEM_OVERHEAD = 250
_FRAME_BYTES = 64 * 2**10
_FAN_IN = 128
_RUN = Format("A sorted run", 1)
# A run is read once. This level takes out long repeats, such as a shared prompt, in a seventh of the usual time.
_ZSTD_LEVEL = -20

T = TypeVar("T")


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
        self._levels: list[list[IO[bytes]]] = []

    def add(self, item: T) -> None:
        self._items.append(item)
        self._bytes += self._size(item) + _ITEM_OVERHEAD
        if self._bytes >= self._run_bytes:
            self._spill()

    def __iter__(self) -> Iterator[T]:
        if self._levels:
            self._spill()
            runs, self._levels = list(chain(*reversed(self._levels))), []
            return self._merge(runs)
        items, self._items = sorted(self._items, key=self._key), []
        return iter(items)

    def _spill(self) -> None:
        self._items.sort(key=self._key)
        self._write_run(self._items, 0)
        self._items, self._bytes = [], 0

    def _write_run(self, items: Iterable[T], level: int) -> None:
        # A run has no name, so a killed process leaves nothing on disk.
        run = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
        run.writelines(map(self._frames.pack, grouped(items, self._size, _FRAME_BYTES)))
        run.seek(0)
        if level == len(self._levels):
            self._levels.append([])
        self._levels[level].append(run)
        if len(self._levels[level]) == _FAN_IN:
            runs, self._levels[level] = self._levels[level], []
            self._write_run(self._merge(runs), level + 1)

    def _merge(self, runs: list[IO[bytes]]) -> Iterator[T]:
        try:
            yield from heapq.merge(*map(self._frames.read, runs), key=self._key)
        finally:
            for run in runs:
                run.close()
