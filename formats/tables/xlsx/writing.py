"""Writes a result table as a workbook, which is built on the scratch disk."""

import datetime
import math
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.format import Format

from headrace.base.settings import MIB
from headrace.formats.checkpoints import checkpoint
from headrace.formats.tables import cells
from headrace.formats.tables.results import ResultChunk, ResultTable
from headrace.formats.tables.table import file_content
from headrace.formats.tables.xlsx import limits

_SHEET_NAME = re.compile(r"(?!')[^\[\]:*?/\\\x00-\x1f]{1,31}(?<!')")
_DIGITS = 15
# Before this day, Excel's calendar is one day off.
_FIRST_DAY = datetime.datetime(1900, 3, 1)
_MIN_WIDTH, _MAX_WIDTH = 12, 60


def write_xlsx(table: ResultTable, scratch: Path | None) -> Iterator[bytes]:
    """Nothing is yielded until the workbook is whole, so a table past Excel's limits raises before the first byte."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        path = Path(folder, "results.xlsx")
        book = Workbook(path, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        sheet = _Sheet(book, table)
        for chunk in table.chunks:
            checkpoint()
            sheet.add(chunk)
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None  # Callers know a full disk by the OSError inside.
        with path.open("rb") as file:
            yield from iter(lambda: file.read(MIB), b"")


class _Sheet:
    def __init__(self, book: Workbook, table: ResultTable) -> None:
        self._table = table
        self._names = table.text_names
        limits.check_columns(len(self._names))
        self._sheet = book.add_worksheet(table.sheet if _SHEET_NAME.fullmatch(table.sheet or "") else "Results")
        self._style = cache(lambda number_format: book.add_format({"num_format": number_format}))
        first_added = len(self._names) - len(table.added_schema)
        inputs = list(table.text_fields.values())
        self._date_formats = {column: _date_format(field.type) for column, field in enumerate(inputs)}
        self._date_formats |= enumerate(map(_date_format, table.added_schema.types), first_added)
        self._may_be_cut = {column for column, field in enumerate(inputs) if file_content(field)}
        self._rows = 0
        self._sheet.freeze_panes(1, 0)
        bold = book.add_format({"bold": True})
        for column, name in enumerate(self._names):
            self._write_text(column, name, bold)

    def add(self, chunk: ResultChunk) -> None:
        table = self._table
        limits.check_rows(self._rows + len(chunk.added))
        columns = [*table.input_values(chunk), *zip(*table.added_values(chunk), strict=True)]
        if not self._rows:
            self._fit_widths(columns)
        typed = chunk.typed.to_pylist() if chunk.typed is not None else [None] * len(chunk.added)
        for held, *values in zip(typed, *columns, strict=True):
            self._rows += 1
            numbers = msgspec.json.decode(held) if held else {}
            for column, (name, value) in enumerate(zip(self._names, values, strict=True)):
                self._write(column, *numbers.get(name, (value, None))[:2])

    def _fit_widths(self, columns: Iterable[Iterable[object]]) -> None:
        """A number that is too wide for its column shows as ####."""
        for column, (name, values) in enumerate(zip(self._names, columns, strict=True)):
            longest = max(len(cells.as_text(value)) for value in (name, *values))
            self._sheet.set_column(column, column, min(max(longest + 3, _MIN_WIDTH), _MAX_WIDTH))

    def _write(self, column: int, value: Any, number_format: int | str | None) -> None:
        if cells.is_missing(value) or value == "":
            return
        if isinstance(value, bool):
            self._sheet.write_boolean(self._rows, column, value)
        elif number_format is not None:
            self._sheet.write_number(self._rows, column, value, self._style(number_format or "General"))
        elif _is_exact_in_excel(value):
            self._sheet.write_number(self._rows, column, value)
        elif self._date_formats.get(column) and (when := _as_date(cells.as_text(value))):
            self._sheet.write_datetime(self._rows, column, when, self._style(self._date_formats[column]))
        else:
            self._write_text(column, cells.encodable(cells.as_text(value)))

    def _write_text(self, column: int, text: str, style: Format | None = None) -> None:
        """`write_string` never turns text into a formula, a link or a number."""
        if column in self._may_be_cut:
            text = limits.cut_to_fit(text)
        limits.check_cell(text, self._rows, self._names[column])
        self._sheet.write_string(self._rows, column, text, style)


def _is_exact_in_excel(value: object) -> bool:
    """Excel keeps 15 digits, so a longer id stays text."""
    match value:
        case int():
            return len(str(abs(value))) <= _DIGITS
        case Decimal():
            return bool(Decimal(f"{float(value):.{_DIGITS}g}") == value)
        case float():
            return math.isfinite(value)
    return False


def _date_format(kind: pa.DataType) -> str | None:
    """Excel has no time zones."""
    if pa.types.is_date(kind):
        return "yyyy-mm-dd"
    return "yyyy-mm-dd hh:mm:ss" if pa.types.is_timestamp(kind) and kind.tz is None else None


def _as_date(text: str) -> datetime.datetime | None:
    with suppress(ValueError):
        when = datetime.datetime.fromisoformat(text)
        return when if when >= _FIRST_DAY else None
    return None
