"""What writers say of a table in its schema's metadata, kept so that it is true of the result too."""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Annotated, Any

import msgspec
import pyarrow as pa

from headrace.formats import jsontext
from headrace.formats.tables.class_labels import class_labels
from headrace.formats.tables.table import OWN_METADATA, Table

# These describe the writer, or list every column. Spark would trust its list, and hide the columns that a job adds.
_STALE = (b"org.apache.spark.", b"parquet.", b"avro.", b"iceberg.", b"duckdb.", b"writer.", b"ARROW:", OWN_METADATA)
_Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_UNTYPED = {"pandas_type": "object", "numpy_type": "object", "metadata": None}


class _Range(msgspec.Struct):
    """pandas stores an index of evenly spaced numbers as no column, but only this."""

    name: Any
    start: _Int64
    stop: _Int64
    step: _Int64

    def has(self, rows: int | None) -> bool:
        """A tool that filters a file may leave the range as it was."""
        return bool(self.step) and rows == -((self.start - self.stop) // self.step)


class _Frame(msgspec.Struct):
    index_columns: list[str | _Range]
    columns: list[dict[str, Any]]
    column_indexes: list[dict[str, Any]] = []


def described(table: Table) -> Table:
    """A Parquet or Arrow table, whose batches have no metadata, with what holds of its writer's."""
    metadata = {key: value for key, value in (table.schema.metadata or {}).items() if not key.startswith(_STALE)}
    if found := _parsed(metadata, b"huggingface"):
        found.pop("fingerprint", None)  # `datasets` would take the result for the input, and use its cache.
        metadata[b"huggingface"] = json.dumps(found).encode()
    table = replace(table, schema=table.schema.with_metadata(metadata))
    if labelled := list(class_labels(table.schema)):
        table.detected["class_labels"] = labelled
    frame = _frame(table.schema)
    if frame is None:
        return table
    levels = frame.column_indexes
    if len(levels) > 1 or any(level.get("pandas_type") != "unicode" for level in levels):
        # pandas would try to make a number or a tuple of the name `output`.
        table = replace(table, schema=_changed(table.schema, column_indexes=[]))
    match frame.index_columns:
        case [_Range() as index] if not index.has(table.stated_rows):
            return replace(table, schema=_changed(table.schema, index_columns=[]))
        case [_Range(name=str(name)) as index] if name not in table.schema.names:
            return _with_index_column(table, frame, index)
    return table


def of_first_rows(schema: Any, rows: int) -> Any:
    """The schema for a table's first rows, since pandas drops an index of another length."""
    match _frame(schema):
        case _Frame(index_columns=[_Range() as index]):
            stated = {"kind": "range", **msgspec.structs.asdict(index), "stop": index.start + rows * index.step}
            return _changed(schema, index_columns=[stated])
    return schema


def of_several_files(schema: Any) -> Any:
    """The first file's range is not the others'."""
    frame = _frame(schema)
    if frame is None:
        return schema
    return _changed(schema, index_columns=[index for index in frame.index_columns if isinstance(index, str)])


def retyped(schema: Any, names: Collection[str]) -> Any:
    """pandas would fail to give these columns the types that they had."""
    frame = _frame(schema) if names else None
    if frame is None:
        return schema
    columns = [each | _UNTYPED if str(each.get("field_name")) in names else each for each in frame.columns]
    return _changed(schema, columns=columns)


def _with_index_column(table: Table, frame: _Frame, index: _Range) -> Table:
    """After `set_index("id")`, the ids may be only a range. A prompt and a JSONL result need them in a column."""
    entry = {"name": index.name, "field_name": index.name, **_UNTYPED}
    schema = _changed(table.schema, index_columns=[index.name], columns=[*frame.columns, entry])

    def batches(given: Iterable[Any]) -> Iterator[Any]:
        start = index.start
        for batch in given:
            stop = start + len(batch) * index.step
            yield batch.append_column(index.name, pa.array(range(start, stop, index.step), pa.int64()))
            start = stop

    return replace(table, schema=schema.append(pa.field(index.name, pa.int64())), batches=batches(table.batches))


def _parsed(metadata: dict[bytes, bytes] | None, key: bytes) -> dict[str, Any]:
    try:
        return dict(jsontext.parse((metadata or {})[key]))
    except (KeyError, ValueError, TypeError):
        return {}


def _frame(schema: Any) -> _Frame | None:
    try:
        return msgspec.convert(_parsed(schema.metadata, b"pandas"), _Frame)
    except msgspec.ValidationError:
        return None


def _changed(schema: Any, **changes: Any) -> Any:
    pandas = json.dumps(_parsed(schema.metadata, b"pandas") | changes)
    return schema.with_metadata(schema.metadata | {b"pandas": pandas})
