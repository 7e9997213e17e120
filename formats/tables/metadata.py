"""Keeps the schema metadata of pandas, `datasets` and other writers true of the result table."""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import Annotated, Any

import msgspec
import pyarrow as pa

from headrace.formats import jsontext
from headrace.formats.tables.class_labels import class_labels
from headrace.formats.tables.table import OWN_METADATA, Table

# These keys describe the writer, or list every column. Spark would trust its list, and hide the added columns.
_STALE = (b"org.apache.spark.", b"parquet.", b"avro.", b"iceberg.", b"duckdb.", b"writer.", b"ARROW:", OWN_METADATA)
_Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_UNTYPED = {"pandas_type": "object", "numpy_type": "object", "metadata": None}


class _RangeIndex(msgspec.Struct):
    """pandas stores an index of evenly spaced numbers in the metadata alone, with no column."""

    name: Any
    start: _Int64
    stop: _Int64
    step: _Int64

    def has_length(self, rows: int | None) -> bool:
        """A tool that filters a file may leave the range as it was."""
        return bool(self.step) and rows == -((self.start - self.stop) // self.step)


class _PandasMetadata(msgspec.Struct):
    index_columns: list[str | _RangeIndex]
    columns: list[dict[str, object]]
    column_indexes: list[dict[str, object]] = []


def with_valid_metadata(table: Table) -> Table:
    """Drop or mend the writer's metadata where it would be wrong for a result. The batches must carry none."""
    metadata = {key: value for key, value in (table.schema.metadata or {}).items() if not key.startswith(_STALE)}
    if found := _parsed(metadata, b"huggingface"):
        found.pop("fingerprint", None)  # `datasets` would take the result for the input, and use its cache.
        metadata[b"huggingface"] = json.dumps(found).encode()
    table = replace(table, schema=table.schema.with_metadata(metadata))
    if labelled := list(class_labels(table.schema)):
        table.detected["class_labels"] = labelled
    pandas = _pandas_metadata(table.schema)
    if pandas is None:
        return table
    levels = pandas.column_indexes
    if len(levels) > 1 or any(level.get("pandas_type") != "unicode" for level in levels):
        # pandas would try to make a number or a tuple of the name `output`.
        table = replace(table, schema=_changed(table.schema, column_indexes=[]))
    match pandas.index_columns:
        case [_RangeIndex() as index] if not index.has_length(table.stated_rows):
            return replace(table, schema=_changed(table.schema, index_columns=[]))
        case [_RangeIndex(name=str(name)) as index] if name not in table.schema.names:
            # After `set_index("id")`, the ids may be only a range. A prompt and a JSONL result need them in a column.
            return _with_index_column(table, pandas, index, name)
    return table


def with_index_column(table: Table) -> Table:
    """Put a range index in a column, named as pandas would name it, so that any choice of rows keeps its labels."""
    match _pandas_metadata(table.schema):
        case _PandasMetadata(index_columns=[_RangeIndex() as index]) as pandas:
            names = (f"__index_level_{level}__" for level in count())
            column = next(name for name in names if name not in table.schema.names)
            return _with_index_column(table, pandas, index, column)
    return table


def of_first_rows(schema: pa.Schema, rows: int) -> pa.Schema:
    """The schema for a table's first rows, since pandas drops an index of another length."""
    match _pandas_metadata(schema):
        case _PandasMetadata(index_columns=[_RangeIndex() as index]):
            stated = {"kind": "range", **msgspec.structs.asdict(index), "stop": index.start + rows * index.step}
            return _changed(schema, index_columns=[stated])
    return schema


def of_several_files(schema: pa.Schema) -> pa.Schema:
    """Drop a range index, since the first file's range does not cover the other files."""
    pandas = _pandas_metadata(schema)
    if pandas is None:
        return schema
    return _changed(schema, index_columns=[index for index in pandas.index_columns if isinstance(index, str)])


def retyped(schema: pa.Schema, names: Collection[str]) -> pa.Schema:
    """Forget the pandas types of columns whose type has changed, since pandas would fail to restore them."""
    pandas = _pandas_metadata(schema) if names else None
    if pandas is None:
        return schema
    columns = [each | _UNTYPED if str(each.get("field_name")) in names else each for each in pandas.columns]
    return _changed(schema, columns=columns)


def _with_index_column(table: Table, pandas: _PandasMetadata, index: _RangeIndex, column: str) -> Table:
    entry = {"name": index.name, "field_name": column, **_UNTYPED}
    schema = _changed(table.schema, index_columns=[column], columns=[*pandas.columns, entry])

    def batches(given: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        start = index.start
        for batch in given:
            stop = start + len(batch) * index.step
            yield batch.append_column(column, pa.array(range(start, stop, index.step), pa.int64()))
            start = stop

    return replace(table, schema=schema.append(pa.field(column, pa.int64())), batches=batches(table.batches))


def _parsed(metadata: dict[bytes, bytes] | None, key: bytes) -> dict[str, object]:
    try:
        return dict(jsontext.parse((metadata or {})[key]))
    except (KeyError, ValueError, TypeError):
        return {}


def _pandas_metadata(schema: pa.Schema) -> _PandasMetadata | None:
    try:
        return msgspec.convert(_parsed(schema.metadata, b"pandas"), _PandasMetadata)
    except msgspec.ValidationError:
        return None


def _changed(schema: pa.Schema, **changes: object) -> pa.Schema:
    text = json.dumps(_parsed(schema.metadata, b"pandas") | changes)
    return schema.with_metadata(schema.metadata | {b"pandas": text})
