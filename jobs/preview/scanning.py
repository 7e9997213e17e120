"""Reads as much of a preview's input as there is time for, and says how many rows the whole input has."""

import time
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from headrace.base.settings import MIB
from headrace.formats.tables.table import Table

# Only a very long row makes so large a batch, and reading the next batch beside it would double the api's memory.
_LONG_ROW_BYTES = 16 * MIB


class Scan:
    """`table` is the input's first `limit` rows, or fewer if the monotonic time `until` comes first."""

    def __init__(self, given: Table, limit: int | None, until: float) -> None:
        self._given = given
        self._limit = limit
        self._until = until
        self.table = replace(given, batches=self._batches())
        self.rows_read = 0
        self.has_every_row = False

    def _batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self._given.first(self._limit).batches:
            # The first batch is never too late, so that a small input is read to its end.
            is_late = self.rows_read and time.monotonic() > self._until
            self.rows_read += len(batch)
            if is_late:
                return
            yield batch
            if batch.nbytes > _LONG_ROW_BYTES:
                return
        self.has_every_row = self._given.is_whole or self.rows_read == self._limit

    def total_rows(self) -> int:
        """The input's rows, up to the limit. This is a guess unless every row was read."""
        if self.has_every_row:
            return self.rows_read
        guess = self._given.stated_rows or max(self.rows_read, round(self.rows_read / (self._given.share_read() or 1)))
        return min(guess, self._limit or guess)
