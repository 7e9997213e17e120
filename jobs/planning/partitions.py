"""A partition is a stretch of a job's input. Each is turned into sorted rows apart from the others."""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import Protocol, TypeVar

import msgspec

from headrace.base.errors import BadRow
from headrace.base.settings import MIB
from headrace.formats.sorting import PackedRun, Sorter
from headrace.jobs.endpoints import Body, Endpoint
from headrace.jobs.planning import prefix_tree
from headrace.jobs.planning.known import KnownAnswer
from headrace.jobs.planning.ordering import Row, Splitter
from headrace.jobs.records import Reply

PARTITION_BYTES = 4 * MIB
# The first partitions are small, so that every core has one soon.
_FIRST_BYTES = PARTITION_BYTES // 16

T = TypeVar("T")


def partitioned(items: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    group: list[T] = []
    held, wanted = 0, _FIRST_BYTES
    for item in items:
        group.append(item)
        held += size(item)
        if held >= wanted:
            yield group
            group, held, wanted = [], 0, min(2 * wanted, PARTITION_BYTES)
    if group:
        yield group


def row_sorter(scratch: Path | None = None) -> Sorter[Row]:
    return Sorter(Row, Row.size, scratch, attrgetter("text"))


class RowSink(Protocol):
    """A partition, or a planner that is given its rows one by one."""

    def add(self, number: int, row_id: bytes, body: Body) -> None: ...

    def add_known(self, answer: KnownAnswer) -> None: ...


class SortedPartition(msgspec.Struct):
    """`run` has the `rows` that an engine must answer, and `sketch` is that of their tree of prefixes."""

    run: PackedRun
    rows: int
    size: int
    sketch: bytes
    known: list[KnownAnswer]


class Partition:
    def __init__(self, endpoint: Endpoint) -> None:
        self.size = 0
        self._splitter = Splitter(endpoint)
        self._rows: list[Row] = []
        self._known: list[KnownAnswer] = []

    def add(self, number: int, row_id: bytes, body: Body) -> None:
        try:
            row = self._splitter.row(number, row_id, body)
        except BadRow as error:
            self.add_known(KnownAnswer(number, row_id, Reply.of_error(error)))
            return
        self._rows.append(row)
        self.size += row.size()

    def add_known(self, answer: KnownAnswer) -> None:
        self._known.append(answer)

    def sorted(self) -> SortedPartition:
        run = row_sorter().pack(self._rows)
        sketch = prefix_tree.sketch([row.text for row in self._rows])
        return SortedPartition(run, len(self._rows), self.size, sketch, self._known)
