"""A review's right answers as another job's gold.

The api takes a snapshot of them as it records that job. They then join its input as a column, named as the review is,
so nothing else needs to know where the gold came from.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, islice, tee
from pathlib import Path

import pyarrow as pa

from headrace.base.errors import BadInput, BadRequest
from headrace.base.settings import MIB
from headrace.formats import jsontext
from headrace.formats.tables import cells
from headrace.formats.tables.rows import RowReader, taken
from headrace.formats.tables.table import FAULTS, CostlyRows, Table
from headrace.jobs.job import Job
from headrace.jobs.options import JobOptions, ReviewedRow, ReviewGold
from headrace.jobs.quality.pairing import input_rows_at
from headrace.jobs.quality.review_judging import Judgment
from headrace.jobs.quality.spellings import cell_text, folded

# The snapshot is stored with the job, and is loaded whenever the job is.
_MOST_BYTES = MIB


def snapshot(
    job: Job, options: JobOptions, copy: Table, judgments: Sequence[Judgment], scratch_dir: Path | None
) -> ReviewGold:
    """`options` and `copy` are those of `job`, which was reviewed. Raises BadRequest."""
    if options.chunk:
        raise BadRequest(f"{job.id} has chunk, so its review is of pieces, and gold is for whole rows of the input.")
    answers = {each.row: each.answer for each in judgments if each.answer is not None}
    if not answers:
        raise no_right_answers(job)
    if sum(len(answer.encode()) for answer in answers.values()) > _MOST_BYTES:
        limit = f"more than {_MOST_BYTES // MIB} MiB, the limit"
        raise BadRequest(f"The review's right answers come to {limit}. Download it, and use that table as the input.")
    columns, judged = options.names(job.report.columns), sorted(answers)
    found = zip(judged, input_rows_at(job, options, copy, columns, judged, scratch_dir), strict=True)
    rows = [ReviewedRow(number, _digest(row, columns), answers[own]) for own, (number, row) in found]
    return ReviewGold(columns, rows, len(judgments) - len(answers))


def no_right_answers(job: Job) -> BadRequest:
    return BadRequest(f"No row in the review of {job.id} has a right answer yet. Judge some rows first.")


def review_warnings(options: JobOptions) -> list[str]:
    if not (options.review and options.review.unanswered):
        return []
    return [
        f"Some reviewed rows ({options.review.unanswered:,}) were judged wrong and have no right answer, so they are "
        "not scored. That flatters the reviewed job, and any that answers as it did. Give those rows their right "
        "answers, and submit again."
    ]


def with_review_gold(table: Table, options: JobOptions) -> Table:
    """The job's whole input, with any review's right answers. Reading a row that differs raises BadInput."""
    if options.review is None:
        return table
    column = _GoldColumn(table, str(options.gold), options.review)
    schema = table.schema if table.is_json else table.schema.append(column.field)
    given = table.batches
    if not isinstance(given, CostlyRows):
        return replace(table, schema=schema, batches=column.added_to_all(given))

    def only(numbers: Iterable[int]) -> Iterator[pa.RecordBatch]:
        read, judged = tee(numbers)
        return column.added_to(given.only(read), judged)

    column.note_end(given.count)
    return replace(table, schema=schema, batches=CostlyRows(given.count, only))


def _digest(row: dict[str, object], columns: list[str]) -> str:
    """Cells are folded, since a table may have been saved in another format between the jobs."""
    return hashlib.sha256(jsontext.dump([folded(cell_text(row, name)) for name in columns])).hexdigest()[:16]


class _GoldColumn:
    def __init__(self, table: Table, name: str, review: ReviewGold) -> None:
        self.field = pa.field(name, pa.string())
        self._table = table
        self._name = name
        self._columns = review.columns
        self._reviewed = {row.number: row for row in review.rows}
        self._check_is_free(table.schema.names)
        try:
            self._reader = RowReader(table, review.columns)
        except BadRequest as error:
            raise self._different(f"Its rows are known by the columns that its prompt used. {error.message}") from None

    def added_to_all(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        numbers = count(1)
        yield from self.added_to(batches, numbers)
        if self._table.is_whole:
            self.note_end(next(numbers) - 1)

    def added_to(self, batches: Iterable[pa.RecordBatch], numbers: Iterator[int]) -> Iterator[pa.RecordBatch]:
        """`numbers` has each row's number in the input."""
        for batch in batches:
            reviewed = list(map(self._reviewed.get, islice(numbers, len(batch))))
            if by_place := {place: row for place, row in enumerate(reviewed) if row}:
                for row, found in zip(by_place.values(), self._reader.rows(taken(batch, list(by_place))), strict=True):
                    self._check(row, found)
            yield self._with_answers(batch, [row.answer if row else None for row in reviewed])

    def note_end(self, rows: int) -> None:
        if beyond := sum(number > rows for number in self._reviewed):
            self._table.warnings.add(f"The input ends at row {rows:,}, so it lacks some reviewed rows ({beyond:,}).")

    def _with_answers(self, batch: pa.RecordBatch, answers: list[str | None]) -> pa.RecordBatch:
        if not self._table.is_json:
            return batch.append_column(self.field, pa.array(answers, pa.string()))
        added = {answer: cells.as_json({self._name: answer}) for answer in set(answers)}
        rows = zip(batch.column(0).to_pylist(), answers, strict=True)
        texts = [cells.joined_objects(text.strip(), added[answer]) for text, answer in rows]
        return pa.record_batch([texts], schema=batch.schema)

    def _check(self, reviewed: ReviewedRow, row: dict[str, object]) -> None:
        self._check_is_free(row)
        # A file that could not be read has no cells to compare, and its row is wrong whatever the gold.
        if not row.get(FAULTS.name) and _digest(row, self._columns) != reviewed.digest:
            named = " or ".join(repr(name[:100]) for name in self._columns[:10])
            raise self._different(f"Row {reviewed.number:,} differs in {named}. Give the same rows, in the same order.")

    def _check_is_free(self, columns: Iterable[str]) -> None:
        if self._name in columns:
            message = f"The input has a column {self._name!r} already, which may be out of date. Drop or rename it."
            raise BadInput(message, code="invalid_gold", param="gold")

    def _different(self, cause: str) -> BadInput:
        message = f"The input is not the table that {self._name} judged. {cause}"
        return BadInput(message, code="different_inputs", param="gold")
