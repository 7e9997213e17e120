"""Chooses the writer for a result's format."""

from collections.abc import Iterator
from pathlib import Path

from headrace.formats.tables.arrow.writing import write_parquet
from headrace.formats.tables.csv.writing import write_csv
from headrace.formats.tables.json.writing import write_jsonl
from headrace.formats.tables.results import ResultTable

MEDIA_TYPES = {
    "jsonl": "application/x-ndjson",
    "csv": "text/csv; charset=utf-8",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


def write(table: ResultTable, format_name: str, scratch: Path | None = None) -> Iterator[bytes]:
    if format_name == "xlsx":
        from headrace.formats.tables.xlsx.writing import write_xlsx

        return write_xlsx(table, scratch)
    return {"jsonl": write_jsonl, "csv": write_csv, "parquet": write_parquet}[format_name](table)
