"""Writes a result table as CSV."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from itertools import repeat

from headrace.formats.tables import cells
from headrace.formats.tables.results import Encoded, ResultChunk, ResultTable

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?(\d++[.,]?\d*+|\.\d++)([eE][+-]?\d++)?")


def write_csv(table: ResultTable, chunks: Iterator[Encoded]) -> Iterator[bytes]:
    separator, has_bom = table.csv_style
    yield BOM_UTF8 * has_bom + csv_lines([table.text_names], separator)
    yield from (chunk.text for chunk in chunks)


def encode_csv(table: ResultTable, chunk: ResultChunk) -> Encoded:
    added = zip(*table.added_values(chunk), strict=True)
    return Encoded(csv_lines(zip(*table.input_values(chunk), *added, strict=True), table.csv_style.separator))


def _csv_cell(value: object, separator: str) -> str:
    """Quotes as the csv module does. That module holds four bytes for each character, and is slow on long text."""
    if cells.is_missing(value):
        return ""
    text = cells.as_text(value)
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"  # A spreadsheet would run the cell as a formula.
    # A spreadsheet in another locale would split the cell at a comma, and might then find a formula.
    if '"' in text or separator in text or "," in text or "\n" in text or "\r" in text:
        escaped = text.replace('"', '""')
        return f'"{escaped}"'
    return text


def csv_lines(rows: Iterable[Iterable[object]], separator: str) -> bytes:
    lines = [separator.join(map(_csv_cell, row, repeat(separator))) + "\r\n" for row in rows]
    return "".join(lines).encode("utf-8", "backslashreplace")
