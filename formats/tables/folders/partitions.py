"""Adds the columns of Hive partitions, whose values are in a part's path."""

from dataclasses import replace

import pyarrow as pa

from headrace.formats import jsontext
from headrace.formats.tables import cells, metadata
from headrace.formats.tables.table import JSON_ROWS, Table


def with_columns(table: Table, columns: dict[str, str | None]) -> Table:
    """If the file has a column of the same name, the file's values win."""
    if table.is_json:
        return replace(table, batches=(_with_keys(batch, columns) for batch in table.batches)) if columns else table
    added = {name: pa.scalar(value, pa.string()) for name, value in columns.items() if name not in table.schema.names}
    schema = pa.schema([*table.schema, *((name, pa.string()) for name in added)], table.schema.metadata)
    batches = (
        pa.record_batch([*batch.columns, *(pa.repeat(value, len(batch)) for value in added.values())], schema=schema)
        for batch in table.batches
    )
    return replace(table, schema=metadata.retyped(schema, added), batches=batches)


def _with_keys(batch: pa.RecordBatch, columns: dict[str, str | None]) -> pa.RecordBatch:
    rows = []
    for row in batch.column(0).to_pylist():
        own = jsontext.parse(row)
        added = {name: value for name, value in columns.items() if name not in own}
        rows.append(cells.joined_objects(row, cells.as_json(added)) if added else row)
    return pa.record_batch([rows], schema=JSON_ROWS)
