"""Joins a table with its results, a bounded chunk at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import pyarrow as pa

from headrace.jobs import jsontext
from headrace.jobs.endpoints.column import Column
from headrace.jobs.records import Result
from headrace.jobs.tables import cells
from headrace.jobs.tables.answers import Answers
from headrace.jobs.tables.table import BATCH_BYTES, OWN_METADATA, Table

# A writer holds a place for every column in every row of a chunk, however few the row has, and may repeat its name.
_CELL_BYTES = 8
_GRID_BYTES = 16 * 2**20


@dataclass
class Chunk:
    """Some input rows, and the added columns' values for each. `typed` has the numbers behind a sheet's rows."""

    batch: Any
    added: list[list[Any]]
    typed: Any = None


@dataclass
class ResultTable:
    """`json_kinds` has the columns of an input that is JSON rows, and is None for any other."""

    input_schema: Any
    json_kinds: dict[str, str] | None
    added_schema: Any
    output: Column
    chunks: Iterator[Chunk]
    # The input's, if it was a workbook.
    sheet: str | None = None
    # That of each chunk's `typed`.
    typed_field: Any = None
    # Counted only in a part.
    rows_read: int = 0

    @property
    def names(self) -> list[str]:
        inputs = self.input_schema.names if self.json_kinds is None else self.json_kinds
        return [cells.encodable(name) for name in [*inputs, *self.added_schema.names]]

    def parts(self, rows: int) -> Iterator["ResultTable"]:
        """Each ends with the chunk that brings it to `rows`, and is read before the next is taken."""
        for first in self.chunks:
            part = replace(self)
            part.chunks = part._up_to(rows, chain([first], self.chunks))
            yield part

    def _up_to(self, rows: int, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            self.rows_read += len(chunk.added)
            yield chunk
            if self.rows_read >= rows:
                return

    def input_values(self, chunk: Chunk) -> list[list[Any]]:
        """The input's columns, as JSON values."""
        if self.json_kinds is None:
            return list(map(cells.values_of, chunk.batch.columns, self.input_schema))
        rows = [jsontext.parse(text) for text in chunk.batch.column(0).to_pylist()]
        return [[row.get(name) for row in rows] for name in self.json_kinds]

    def added_values(self, chunk: Chunk) -> Iterator[list[Any]]:
        """The added columns of each row, as JSON values."""
        for output, *rest in chunk.added:
            yield [None if output is None else self.output.as_json(output), *rest]

    def added_arrays(self, chunk: Chunk) -> list[Any]:
        outputs, *others = zip(*chunk.added, strict=True)
        output_type, *other_types = self.added_schema.types
        return [self.output.as_array(outputs, output_type), *map(pa.array, others, other_types)]


def of_table(table: Table, columns: dict[str, str], answers: Answers, results: Iterator[Result]) -> ResultTable:
    most_rows = _GRID_BYTES // sum(len(name) + _CELL_BYTES for name in [*columns, *answers.schema.names])

    hidden = table.typed_column

    def chunk_of(rows: Any, added: list[list[Any]]) -> Chunk:
        return Chunk(rows.drop_columns(hidden), added, rows[hidden]) if hidden else Chunk(rows, added)

    def chunks() -> Iterator[Chunk]:
        for batch in table.batches:
            added: list[list[Any]] = []
            size = 0
            for end in range(1, len(batch) + 1):
                result = next(results)
                added.append(answers.values(result))
                size += len(result.reply.body)
                if size >= BATCH_BYTES or len(added) >= most_rows or end == len(batch):
                    yield chunk_of(batch.slice(end - len(added), len(added)), added)
                    added, size = [], 0

    json_kinds = columns if table.is_json else None
    metadata = {key: value for key, value in (table.schema.metadata or {}).items() if not key.startswith(OWN_METADATA)}
    schema = pa.schema(table.fields, metadata or None)
    sheet, typed = table.detected.get("sheet"), hidden and table.schema.field(hidden)
    return ResultTable(schema, json_kinds, answers.schema, answers.output, chunks(), sheet, typed)
