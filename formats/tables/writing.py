"""Chooses the writer for a result's format."""

from collections.abc import Iterator
from pathlib import Path

from headrace.formats.tables.arrow.writing import encode_parquet, write_parquet
from headrace.formats.tables.csv.writing import encode_csv, write_csv
from headrace.formats.tables.json.writing import encode_jsonl, write_jsonl
from headrace.formats.tables.results import Encoded, ResultChunk, ResultTable

MEDIA_TYPES = {
    "jsonl": "application/x-ndjson",
    "csv": "text/csv; charset=utf-8",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
_ENCODERS = {"jsonl": encode_jsonl, "csv": encode_csv, "parquet": encode_parquet}
_WRITERS = {"jsonl": write_jsonl, "csv": write_csv, "parquet": write_parquet}


def has_encoded_chunks(format_name: str) -> bool:
    """Whether each chunk can be encoded apart from the others. A workbook's cannot."""
    return format_name in _ENCODERS


def encode(table: ResultTable, chunk: ResultChunk, format_name: str) -> Encoded:
    return chunk.encoded or _ENCODERS[format_name](table, chunk.with_whole_values())


def write(table: ResultTable, format_name: str, scratch: Path | None = None) -> Iterator[bytes]:
    if has_encoded_chunks(format_name):
        return _WRITERS[format_name](table, (encode(table, chunk, format_name) for chunk in table.chunks))
    from headrace.formats.tables.xlsx.writing import write_xlsx

    return write_xlsx(table, scratch)
