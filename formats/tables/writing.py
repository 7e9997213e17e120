"""Writes a result table as JSONL, CSV, Parquet or xlsx, as a stream of bytes."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from headrace.formats import jsontext
from headrace.formats.overlap import overlapped
from headrace.formats.tables import cells, sizes
from headrace.formats.tables.results import Chunk, ResultTable
from headrace.formats.tables.table import arrow_sink

MEDIA_TYPES = {
    "jsonl": "application/x-ndjson",
    "csv": "text/csv; charset=utf-8",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}

_ROW_GROUP_BYTES = 16 * 2**20
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?(\d++[.,]?\d*+|\.\d++)([eE][+-]?\d++)?")
# `splitlines()` would break a row at these.
_LINE_BREAKS = {character.encode(): b"\\u%04x" % ord(character) for character in "\x85\u2028\u2029"}


def write(table: ResultTable, format_name: str, scratch: Path | None = None) -> Iterator[bytes]:
    if format_name == "xlsx":
        from headrace.formats.tables.xlsx.writing import workbook

        return workbook(table, scratch)
    return {"jsonl": _jsonl, "csv": _csv, "parquet": _parquet}[format_name](table)


def _jsonl(table: ResultTable) -> Iterator[bytes]:
    return (_json_lines(table, chunk) for chunk in table.chunks)


def json_rows(table: ResultTable, chunk: Chunk) -> Iterator[bytes]:
    added_names, input_names = table.added_schema.names, table.input_schema.names
    if table.json_kinds is None:
        rows = zip(*table.input_values(chunk), strict=True)
        inputs = [cells.as_json(dict(zip(input_names, row, strict=True))) for row in rows]
    else:
        inputs = list(map(jsontext.strict, chunk.batch.column(0).to_pylist()))
    for row, values in zip(inputs, table.added_values(chunk), strict=True):
        yield cells.joined_objects(row, cells.as_json(dict(zip(added_names, values, strict=True))))


def _json_lines(table: ResultTable, chunk: Chunk) -> bytes:
    data = b"\n".join([*json_rows(table, chunk), b""])
    for raw, escaped in _LINE_BREAKS.items():
        data = data.replace(raw, escaped)
    return data


def _csv_cell(value: Any) -> str:
    """The csv module would quote it the same, but holds four bytes for each character, and is slow over long text."""
    if cells.is_missing(value):
        return ""
    text = cells.as_text(value)
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"  # A spreadsheet would run the cell as a formula.
    if '"' in text or "," in text or "\n" in text or "\r" in text:
        escaped = text.replace('"', '""')
        return f'"{escaped}"'
    return text


def _csv_lines(rows: Iterable[Iterable[Any]]) -> bytes:
    return "".join([",".join(map(_csv_cell, row)) + "\r\n" for row in rows]).encode("utf-8", "backslashreplace")


def _csv(table: ResultTable) -> Iterator[bytes]:
    yield _csv_lines([table.names])
    for chunk in table.chunks:
        added = zip(*table.added_values(chunk), strict=True)
        yield _csv_lines(zip(*table.input_values(chunk), *added, strict=True))


def _parquet(table: ResultTable) -> Iterator[bytes]:
    import pyarrow.parquet as pq  # Large, and a worker never needs it.

    inputs = list(table.input_schema)
    if table.json_kinds is not None:
        kinds = zip(table.names, table.json_kinds.values(), strict=False)
        inputs = [pa.field(name, _arrow_type(kind)) for name, kind in kinds]
    schema = pa.schema([*inputs, *table.added_schema], table.input_schema.metadata)
    pending = _Pending()
    # Naming the columns leaves out what is nested in them: a dictionary of a vector's floats only costs time.
    with pq.ParquetWriter(arrow_sink(pending), schema, compression="zstd", use_dictionary=schema.names) as writer:

        def encoded(group: Any) -> bytes:
            writer.write_table(group)
            return pending.take()

        yield from overlapped(encoded, _row_groups(table, schema))
    yield pending.take()


def _row_groups(table: ResultTable, schema: Any) -> Iterator[Any]:
    group: list[Any] = []
    size = 0
    for chunk in table.chunks:
        group.append(pa.record_batch(_input_arrays(table, chunk) + table.added_arrays(chunk), schema=schema))
        size += max(group[-1].nbytes, sizes.decoded_size(chunk.batch))
        if size >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(group)
            group, size = [], 0
    if group:
        yield pa.Table.from_batches(group)


class _Pending:
    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, data: bytes) -> None:
        self._pieces.append(bytes(data))

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


def _arrow_type(kind: str) -> str:
    return "string" if kind == "json" else kind


def _input_arrays(table: ResultTable, chunk: Chunk) -> list[Any]:
    if table.json_kinds is None:
        return list(chunk.batch.columns)
    arrays = []
    for values, kind in zip(table.input_values(chunk), table.json_kinds.values(), strict=True):
        if kind == "json":
            values = [None if value is None else cells.as_json(value).decode() for value in values]
        elif kind == "string":
            values = [value and cells.encodable(value) for value in values]
        arrays.append(pa.array(values, _arrow_type(kind)))
    return arrays
