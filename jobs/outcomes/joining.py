"""Joins a table with its results, a bounded number of rows at a time."""

from collections.abc import Iterator

import pyarrow as pa

from headrace.formats.tables.results import ResultChunk, ResultTable
from headrace.formats.tables.table import BATCH_BYTES, OWN_METADATA, Table
from headrace.jobs.outcomes.answers import Answers
from headrace.jobs.records import Result

# A writer fills every column of every row, even for sparse JSON rows, and may repeat each column's name in each row.
_CELL_BYTES = 8
_GRID_BYTES = 16 * 2**20


def of_table(table: Table, columns: dict[str, str], answers: Answers, results: Iterator[Result]) -> ResultTable:
    most_rows = _GRID_BYTES // sum(len(name) + _CELL_BYTES for name in [*columns, *answers.schema.names])
    hidden = table.typed_column

    def chunks() -> Iterator[ResultChunk]:
        for batch in table.batches:
            added: list[list[object]] = []
            size = 0
            for end in range(1, len(batch) + 1):
                result = next(results)
                added.append(answers.values(result))
                size += len(result.reply.body)
                if size >= BATCH_BYTES or len(added) >= most_rows or end == len(batch):
                    rows = batch.slice(end - len(added), len(added))
                    yield (
                        ResultChunk(rows.drop_columns(hidden), added, rows[hidden])
                        if hidden
                        else ResultChunk(rows, added)
                    )
                    added, size = [], 0

    json_kinds = columns if table.is_json else None
    metadata = {key: value for key, value in (table.schema.metadata or {}).items() if not key.startswith(OWN_METADATA)}
    schema = pa.schema(table.fields, metadata or None)
    typed = table.schema.field(hidden) if hidden else None
    return ResultTable(schema, json_kinds, answers.schema, answers.output, chunks(), table.detected.get("sheet"), typed)
