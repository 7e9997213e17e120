"""Lays a job's results beside the rows of the frame that they came from."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from headrace.client.columns import Rows, are_equal, rows_of
from headrace.client.fields import NativeFrame
from headrace.client.frames import Frame
from headrace.client.job import Job, is_review, output_columns
from headrace.client.sampling import drawn_rows

# A job's results, or only the named columns.
Fetch: TypeAlias = Callable[[Job, list[str] | None], pa.Table]


class Mismatch(Exception):
    """The frame is not the job's input. The message says how that shows."""


class Results:
    """`chain` is the job, and then each job whose results the one before it read. `fetch` gets one's own results."""

    def __init__(self, table: pa.Table, chain: Sequence[Job], fetch: Fetch) -> None:
        self._fetch = fetch
        self._table = table
        made = {name for job in chain for name in output_columns(job).values()}
        golds = ((job.raw["settings"] or {}).get("gold") for job in chain)
        # A review's right answers are a column that the frame never had.
        made.update(str(gold) for gold in golds if is_review(gold))
        self._added = [name for name in table.column_names if name in made]
        self._chain = chain

    def alone(self, kind: Frame) -> NativeFrame:
        return kind.of_table(self._table, self._added)

    def beside(self, frame: Frame, *, is_known_input: bool) -> NativeFrame:
        """The frame with the added columns. Raises Mismatch."""
        jobs = list(takewhile(lambda job: not _is_result_of(job, frame), self._chain))
        rows = self._rows(jobs, frame)
        _check_has(frame, rows if isinstance(rows, int) else rows[-1].as_py() + 1)
        pieces = [self._column_named(job.raw["settings"]["chunk"]["column"]) for job in jobs if self._numbered_in(job)]
        if not is_known_input:
            self._compare(frame, rows, pieces)
        return frame.joined(rows, {name: self._table[name] for name in [*pieces, *self._added]})

    def _column_named(self, name: str) -> str:
        """Find a column as a template does: by its exact name, or else whatever its case and outer spaces."""
        names: list[str] = self._table.column_names
        if name in names:
            return name
        return next((each for each in names if each.strip().casefold() == name.strip().casefold()), name)

    def _numbered_in(self, job: Job) -> str | None:
        """The column that numbers the job's pieces, if it split its rows."""
        name = output_columns(job).get("chunk")
        return name if name in self._added else None

    def _rows(self, jobs: Sequence[Job], frame: Frame) -> Rows:
        """Which of the frame's rows each result is for. Each job's split and then its sample are traced back."""
        rows: Rows = len(self._table)
        is_first = pa.scalar(True)
        has_gaps = False
        for job in jobs:
            if stated := output_columns(job).get("input_row"):
                # With `gold_only`, each row says where it stood in the job's input.
                rows, has_gaps = pc.subtract(self._table[stated], 1).combine_chunks(), True
                continue
            numbers = self._numbered_in(job)
            if numbers and has_gaps:
                # A later sample has left pieces out, so they can be counted only in the job's own results.
                rows = _rows_of_pieces(pc.equal(self._fetch(job, [numbers])[numbers], 1)).take(rows)
            elif numbers:
                is_first = pc.and_(is_first, pc.equal(self._table[numbers], 1))
                rows = _rows_of_pieces(is_first)
            if total := _sampled_from(job):
                if job is jobs[-1]:
                    _check_has(frame, total)  # Repeating the draw takes time for each row.
                settings = job.raw["settings"]
                drawn = pa.array(drawn_rows(total, settings["sample"], settings["seed"]), pa.int64())
                rows = drawn[:rows] if isinstance(rows, int) else drawn.take(rows)
                has_gaps = True
        return rows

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


def _rows_of_pieces(is_first: pa.ChunkedArray) -> pa.Array:
    count_so_far = pc.cumulative_sum(is_first.cast(pa.int64()))
    return pc.subtract(count_so_far, 1).combine_chunks()


def _sampled_from(job: Job) -> int:
    """The rows that the job drew its sample from, or 0 if it left none out."""
    total: int = (job.raw.get("detected") or {}).get("sampled_from", 0)
    return total if total and total > job.raw["settings"]["sample"] else 0


def _is_result_of(job: Job, frame: Frame) -> bool:
    """Whether the frame has been through the job's split or choice of rows already."""
    added = output_columns(job)
    if numbers := added.get("chunk") or added.get("input_row"):
        return numbers in frame.names
    return len(frame) < _sampled_from(job) and added["output"] in frame.names


def _check_has(frame: Frame, rows: int) -> None:
    if rows > len(frame):
        raise Mismatch(f"it has {len(frame):,} rows, and the job read {rows:,}")


def _are_pieces_of(wholes: pa.ChunkedArray, pieces: pa.ChunkedArray) -> bool:
    for whole, piece in zip(wholes, pieces, strict=True):
        text = whole.as_py()
        # A cell that is not text was cut from the service's own rendering of it, which cannot be checked here.
        if isinstance(text, str) and (piece.as_py() or "").strip() not in text:
            return False
    return True
