"""Joins a table with its results, a bounded number of rows at a time."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import pyarrow as pa

from headrace.formats.tables.csv.style import CsvStyle
from headrace.formats.tables.result_column import Column
from headrace.formats.tables.results import ResultChunk, ResultTable
from headrace.formats.tables.rows import taken
from headrace.formats.tables.table import BATCH_BYTES, OWN_METADATA, Table
from headrace.jobs.outcomes.answers import Answers
from headrace.jobs.records import Result

# A writer fills every column of every row, even for sparse JSON rows, and may repeat each column's name in each row.
_CELL_BYTES = 8
_GRID_BYTES = 16 * 2**20

# A row's number, its value for each added column, and about how many bytes those take.
AddedRow = tuple[int, list[object], int]
T = TypeVar("T")


def of_table(table: Table, columns: dict[str, str], answers: Answers, results: Iterator[Result]) -> ResultTable:
    added = ((result.row, answers.values(result), len(result.reply.body)) for result in results)
    return joined(table, columns, answers.schema, answers.output, added)


def joined(
    table: Table, columns: dict[str, str], added_schema: pa.Schema, output: Column, added: Iterable[AddedRow]
) -> ResultTable:
    """The table's rows that `added` has, in order. `output` describes the first of the added columns."""
    hidden, typed_column = table.hidden_columns, table.typed_column
    json_kinds = columns if table.is_json else None
    metadata = {key: value for key, value in (table.schema.metadata or {}).items() if not key.startswith(OWN_METADATA)}
    schema = pa.schema(table.fields, metadata or None)
    typed = table.schema.field(typed_column) if typed_column else None
    chunks = (
        ResultChunk(rows.drop_columns(hidden) if hidden else rows, values, rows[typed_column] if typed_column else None)
        for rows, values in grouped_rows(table.batches, added, [*columns, *added_schema.names])
    )
    sheet, style = table.detected.get("sheet"), CsvStyle.of(table.detected)
    return ResultTable(schema, json_kinds, added_schema, output, chunks, sheet, typed, style)


def grouped_rows(
    batches: Iterator[pa.RecordBatch], added: Iterable[tuple[int, T, int]], names: list[str]
) -> Iterator[tuple[pa.RecordBatch, list[T]]]:
    """Some of the table's rows at a time, with what is added to each. `names` are all the columns of the result."""
    most_rows = _GRID_BYTES // sum(len(name) + _CELL_BYTES for name in names)
    # The numbers of the first and the last row of `batch`.
    first, last, batch = 1, 0, None
    places: list[int] = []
    values: list[T] = []
    size = 0
    for number, row_values, row_size in added:
        if places and (number > last or size >= BATCH_BYTES or len(places) >= most_rows):
            yield _rows_at(batch, places), values
            places, values, size = [], [], 0
        while number > last:
            batch = next(batches)
            first, last = last + 1, last + len(batch)
        places.append(number - first)
        values.append(row_values)
        size += row_size
    if places:
        yield _rows_at(batch, places), values


def _rows_at(batch: pa.RecordBatch, places: list[int]) -> pa.RecordBatch:
    has_gaps = places[-1] - places[0] >= len(places)
    return taken(batch, places) if has_gaps else batch.slice(places[0], len(places))
