"""Finds the rows that two jobs both ran, and refuses jobs whose inputs differ.

A file is uploaded anew for each job, so inputs are told apart by their rows and not by their ids.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple

from headrace.base.errors import BadRequest
from headrace.formats.tables.columns import Columns
from headrace.formats.tables.rows import RowReader
from headrace.formats.tables.sampling import SAMPLED_FROM, drawn_numbers
from headrace.formats.tables.table import Table
from headrace.jobs.job import Job
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes.joining import grouped_rows
from headrace.jobs.outcomes.replies import ReplyReader
from headrace.jobs.quality.gold_rows import INPUT_ROW, SEARCHED
from headrace.jobs.quality.spellings import cell_text, folded
from headrace.jobs.records import Result


class Row(NamedTuple):
    # The row's number in the input, and with `chunk`, the number of its piece.
    place: tuple[int, int]
    cells: dict[str, object]
    result: Result


@dataclass
class Side:
    """One of the two jobs. Each of its functions starts a new reading."""

    job: Job
    options: JobOptions
    reader: ReplyReader
    table: Callable[[], Table]
    results: Callable[[], Iterator[Result]]
    scratch_dir: Path | None

    @property
    def prompt_names(self) -> list[str]:
        return self.options.names(self.job.report.columns)

    def has(self, name: str) -> bool:
        return Columns(self.job.report.columns).locate(name) is not None

    def input_rows(self) -> tuple[int, bool]:
        """The fewest rows that the input can have, and whether it has just that many."""
        detected = self.job.report.detected or {}
        rows = detected.get(SEARCHED) or detected.get(SAMPLED_FROM) or (0 if self.options.chunk else self.job.total)
        return rows, rows not in (0, self.options.limit)

    def rows(self, names: list[str]) -> Iterator[Row]:
        """In input order, with the cells that `names` use."""
        added = self.job.report.output_columns
        number_in, piece_in = added.get(INPUT_ROW), added.get("chunk")
        table = self.table()
        reader = RowReader(table, filter(None, [*names, number_in, piece_in]))
        numbers, number = _input_numbers(self.job, self.options, self.scratch_dir), 0
        for row, result in zip(chain.from_iterable(map(reader.rows, table.batches)), self.results(), strict=True):
            piece = _integer(row[piece_in]) if piece_in else 1
            if piece == 1:
                number = _integer(row[number_in]) if number_in else next(numbers)
            yield Row((number, piece), row, result)


def input_rows_at(
    job: Job, options: JobOptions, copy: Table, names: list[str], rows: list[int], scratch_dir: Path | None
) -> Iterator[tuple[int, dict[str, object]]]:
    """For these rising rows of a job with no `chunk`, the number in the input, and the cells that `names` use."""
    number_in = job.report.output_columns.get(INPUT_ROW)
    reader = RowReader(copy, filter(None, [*names, number_in]))
    batches = grouped_rows(copy.batches, ((row, None, 0) for row in rows), names)
    numbers, passed = _input_numbers(job, options, scratch_dir), 0
    for row, cells in zip(rows, chain.from_iterable(reader.rows(batch) for batch, _ in batches), strict=True):
        yield _integer(cells[number_in]) if number_in else next(islice(numbers, row - passed - 1, None)), cells
        passed = row


def _input_numbers(job: Job, options: JobOptions, scratch_dir: Path | None) -> Iterator[int]:
    """The number of each input row that a job ran. A job with `gold_only` has them in a column instead."""
    if not options.sample:
        return count(1)
    return drawn_numbers((job.report.detected or {})[SAMPLED_FROM], options.sample, options.seed, scratch_dir)


def _integer(cell: object) -> int:
    assert isinstance(cell, int)
    return cell


def paired(a: Side, b: Side) -> Iterator[tuple[Row, Row]]:
    """Raises BadRequest, at the latest when it comes to a row that differs."""
    _check_sizes(a, b)
    names = [name for name in dict.fromkeys([*a.prompt_names, *b.prompt_names]) if a.has(name) and b.has(name)]
    if not any(set(side.prompt_names) <= set(names) for side in (a, b)):
        lacking = next(name for name in a.prompt_names if not b.has(name))
        raise _different(f"{a.job.id} reads the column {lacking!r:.100}, which the input of {b.job.id} lacks.")
    ours, theirs = a.rows(names), b.rows(names)
    other = next(theirs)
    for row in ours:
        while other.place < row.place and (following := next(theirs, None)):
            other = following
        if other.place < row.place:
            return
        if other.place == row.place:
            if row.cells != other.cells:
                _check_cells(row, other, names)
            yield row, other


def _check_sizes(a: Side, b: Side) -> None:
    if a.options.chunk != b.options.chunk:
        raise _different("They have different settings for chunk, so their rows are different pieces.")
    for small, large in ((a, b), (b, a)):
        (rows, is_exact), (more_rows, is_exact_too) = small.input_rows(), large.input_rows()
        if is_exact and rows < more_rows:
            more = f"{more_rows:,}" if is_exact_too else f"at least {more_rows:,}"
            raise _different(f"The input of {small.job.id} has {rows:,} rows, and that of {large.job.id} has {more}.")


def _check_cells(one: Row, other: Row, names: list[str]) -> None:
    """A table may have been saved in another format between the jobs."""
    for name in names:
        first, second = (cell_text(row.cells, name) for row in (one, other))
        if folded(first) != folded(second):
            raise differing_in(one, repr(name[:100]), first, second)


def differing_in(row: Row, what: str, first: str, second: str) -> BadRequest:
    number, _ = row.place
    cause = f"In row {number:,}, {what} is {first[:60]!r} in one and {second[:60]!r} in the other."
    return _different(f"{cause} If you mended the table, submit the earlier job on it again, with reuse.")


def _different(cause: str) -> BadRequest:
    return BadRequest(f"The jobs ran on different inputs. {cause}", code="different_inputs")
