"""Lets a job's rows run before its plan is whole."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import Protocol

from headrace.jobs.planning import ordering, prefix_tree
from headrace.jobs.planning.ordering import Row
from headrace.jobs.planning.partitions import PARTITION_BYTES, SortedPartition
from headrace.jobs.planning.prefix_tree import BLOCK_BYTES
from headrace.jobs.planning.shards import PlannedShard
from headrace.jobs.records import Task

# A row that runs before all have been read may share a prefix with a later row, which is then computed twice. So such
# rows may cost only this share of the tree of prefixes read so far, and the job at most that much over the least.
HEAD_START_SHARE = 0.07
# A job that is read sooner than this, and is no larger than a partition, loses more than it would gain.
_QUICK_SECONDS = 1


class InputChanged(Exception):
    """The rows that an earlier attempt published are not the rows that have those numbers now."""


class Outlet(Protocol):
    """Where a job's early shards go."""

    def published(self) -> Iterator[Task]:
        """The tasks that earlier attempts published."""

    def workers(self, model: str) -> int:
        """How many workers could run the job's rows now."""

    def unclaimed(self) -> int: ...

    def publish(self, model: str, plan: bytes, shards: list[PlannedShard], rows_read: int) -> bool:
        """False if the job takes no more early shards."""


class HeadStart:
    """Chooses the rows that may run while the input is still being read."""

    def __init__(self) -> None:
        self._began_at = time.monotonic()
        self._bytes_read = 0
        self._sketch = b""
        self._spent = 0

    def note(self, partition: SortedPartition) -> None:
        self._bytes_read += partition.size
        self._sketch = prefix_tree.merged(self._sketch, partition.sketch)

    @property
    def is_due(self) -> bool:
        return self._bytes_read > PARTITION_BYTES or time.monotonic() - self._began_at > _QUICK_SECONDS

    def afford(self, in_order: Iterable[Row]) -> Iterator[Row]:
        """As many of these rows as the share allows."""
        allowed = HEAD_START_SHARE * prefix_tree.nodes_in(self._sketch)
        last_text, shared = b"", 0
        for row in in_order:
            shared = ordering.shared_blocks(last_text, row.text, shared, BLOCK_BYTES)
            cost = math.ceil(len(row.text) / BLOCK_BYTES) - shared
            if self._spent + cost > allowed:
                return
            self._spent += cost
            last_text = row.text
            yield row
