"""Lays a job's results beside the rows of the frame that they came from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headrace.client.columns import Rows, are_equal, rows_of
from headrace.client.fields import NativeFrame
from headrace.client.frames import Frame
from headrace.client.job import Job, output_columns


class Mismatch(Exception):
    """The frame is not the job's input. The message says how that shows."""


class Results:
    """`chain` is the job, and then each job whose results the one before it read."""

    def __init__(self, table: pa.Table, chain: Sequence[Job]) -> None:
        self._table = table
        made = {name for job in chain for name in output_columns(job).values()}
        self._added = [name for name in table.column_names if name in made]
        # Maps each column that numbers a job's pieces to the column that holds those pieces.
        self._chunked: dict[str, str] = {}
        for job in chain:
            numbers = output_columns(job).get("chunk")
            if numbers and numbers in self._added:
                self._chunked[numbers] = self._column_named(job.raw["settings"]["chunk"]["column"])

    @classmethod
    def read(cls, path: Path, chain: Sequence[Job]) -> Self:
        with pq.ParquetFile(path) as file:
            return cls(file.read(), chain)

    def alone(self, kind: Frame) -> NativeFrame:
        return kind.of_table(self._table, self._added)

    def beside(self, frame: Frame, *, is_known_input: bool) -> NativeFrame:
        """The frame with the added columns. Raises Mismatch."""
        # A frame that has the numbers is an earlier result, with a row for each piece already.
        chunked = {numbers: pieces for numbers, pieces in self._chunked.items() if numbers not in frame.names}
        rows = self._rows(list(chunked))
        needed = rows if isinstance(rows, int) else rows[-1].as_py() + 1
        if needed > len(frame):
            raise Mismatch(f"it has {len(frame):,} rows, and the job read {needed:,}")
        pieces = list(chunked.values())
        if not is_known_input:
            self._compare(frame, rows, pieces)
        return frame.joined(rows, {name: self._table[name] for name in [*pieces, *self._added]})

    def _column_named(self, name: str) -> str:
        """Find a column as a template does: by its exact name, or else whatever its case and outer spaces."""
        names: list[str] = self._table.column_names
        if name in names:
            return name
        return next((each for each in names if each.strip().casefold() == name.strip().casefold()), name)

    def _rows(self, numbers: list[str]) -> Rows:
        """Which of the frame's rows each result is for."""
        if not numbers:
            return len(self._table)
        is_first = pa.scalar(True)
        for name in numbers:
            is_first = pc.and_(is_first, pc.equal(self._table[name], 1))
        count_so_far = pc.cumulative_sum(is_first.cast(pa.int64()))
        return pc.subtract(count_so_far, 1).combine_chunks()

    def _compare(self, frame: Frame, rows: Rows, pieces: list[str]) -> None:
        given = rows_of(frame.as_table(), rows)
        for name, theirs in zip(self._table.column_names, self._table.columns, strict=True):
            if name in self._added:
                continue
            if name not in given.column_names:
                if name.startswith("__index_level_"):  # An unnamed index, as pandas writes it to Parquet.
                    continue
                raise Mismatch(f"it has no column {name!r}")
            fits = _are_pieces_of if name in pieces else are_equal
            if not fits(given[name], theirs):
                raise Mismatch(f"its column {name!r} has other values, or has them in another order")


def _are_pieces_of(wholes: pa.ChunkedArray, pieces: pa.ChunkedArray) -> bool:
    for whole, piece in zip(wholes, pieces, strict=True):
        text = whole.as_py()
        # A cell that is not text was cut from the service's own rendering of it, which cannot be checked here.
        if isinstance(text, str) and (piece.as_py() or "").strip() not in text:
            return False
    return True
