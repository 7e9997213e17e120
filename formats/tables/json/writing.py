"""Writes a result table as JSON Lines."""

from collections.abc import Iterator

from headrace.formats import jsontext
from headrace.formats.tables import cells
from headrace.formats.tables.results import Encoded, ResultChunk, ResultTable

# `str.splitlines()` would break a row at these characters, so they are escaped.
_LINE_BREAKS = {character.encode(): b"\\u%04x" % ord(character) for character in "\x85\u2028\u2029"}


def write_jsonl(table: ResultTable, chunks: Iterator[Encoded]) -> Iterator[bytes]:
    return (chunk.text for chunk in chunks)


def json_rows(table: ResultTable, chunk: ResultChunk) -> Iterator[bytes]:
    added_names, input_names = table.added_schema.names, [field.name for field in table.text_fields.values()]
    if table.json_kinds is None:
        rows = zip(*table.input_values(chunk), strict=True)
        inputs = [cells.as_json(dict(zip(input_names, row, strict=True))) for row in rows]
    else:
        inputs = list(map(jsontext.strict, chunk.batch.column(0).to_pylist()))
    for row, values in zip(inputs, table.added_values(chunk), strict=True):
        # Most readers of JSON would round a decimal that is written as a number.
        added = cells.as_json(dict(zip(added_names, values, strict=True)), quotes_decimals=True)
        yield cells.joined_objects(row, added)


def encode_jsonl(table: ResultTable, chunk: ResultChunk) -> Encoded:
    data = b"\n".join([*json_rows(table, chunk), b""])
    for raw, escaped in _LINE_BREAKS.items():
        data = data.replace(raw, escaped)
    return Encoded(data)
