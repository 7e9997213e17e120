"""Opens a workbook, and reads its sheets cell by cell, however far apart the cells lie.

openpyxl's `iter_rows` fills every gap, so this module uses the parser beneath it. openpyxl would also hold the shared
strings in memory, and Excel stores all of a workbook's text as those, so they go to the scratch disk.
"""

import weakref
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any
from xml.etree.ElementTree import Element

import msgspec
from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS_MAX_SIZE
from openpyxl.utils.datetime import to_excel
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from headrace.base.settings import MIB
from headrace.formats.tables.cells import encodable
from headrace.formats.tables.grid import TypedCell
from headrace.formats.tables.xlsx.limits import SHEET_ROWS
from headrace.formats.tables.xlsx.number_formats import Style, shown
from headrace.formats.text import utf8_size

_STRING = f"{{{SHEET_MAIN_NS}}}si"
_HELD_BYTES = 16 * MIB
_LONGEST_CODE = 255
# XlsxWriter, and so pandas and Polars, store 0 as every formula's value, and ask Excel to calculate on opening.
_XLSXWRITER = b'<calcPr calcId="124519" fullCalcOnLoad="1"/>'


@dataclass(frozen=True)
class Sheet:
    """With `has_placeholders`, a formula whose value is 0 has no saved value."""

    title: str
    is_visible: bool
    open_xml: Callable[[], IO[bytes]]
    strings: "_Strings"
    style_of: Callable[[int], Style]
    epoch: datetime
    has_placeholders: bool


def open_sheets(source: IO[bytes], scratch: Path | None) -> list[Sheet]:
    reader = _Reader(source, scratch)
    reader.read()
    book: Any = reader.wb  # openpyxl has no types for the private names below.
    has_placeholders = _XLSXWRITER in reader.archive.read(reader.parser.workbook_part_name)

    @cache
    def style_of(style_id: int) -> Style:
        stored = book._cell_styles[style_id].numFmtId
        if stored >= BUILTIN_FORMATS_MAX_SIZE:
            stored = book._number_formats[stored - BUILTIN_FORMATS_MAX_SIZE][:_LONGEST_CODE]
        return Style.of(stored, book.epoch)

    shared = (reader.shared_strings, style_of, book.epoch, has_placeholders)
    return [Sheet(sheet.title, sheet.sheet_state == "visible", sheet._get_source, *shared) for sheet in book.worksheets]


class _Strings:
    """A workbook's shared strings, by their number."""

    def __init__(self, xml: IO[bytes], scratch: Path | None) -> None:
        self._file = SpooledTemporaryFile(_HELD_BYTES, dir=str(scratch) if scratch else None)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts = array("Q", [0])
        events = iterparse(xml, ("start", "end"))
        _, root = next(events)
        for event, node in events:
            if event == "end" and node.tag == _STRING:
                text: Any = Text.from_tree(node)
                self._starts.append(self._starts[-1] + self._file.write(text.content.encode()))
                root.clear()

    def __getitem__(self, number: int) -> str:
        start, end = self._starts[number : number + 2]
        self._file.seek(start)
        return self._file.read(end - start).decode()


class _Reader(ExcelReader):
    package: Any
    parser: Any
    shared_strings: Any

    def __init__(self, source: IO[bytes], scratch: Path | None) -> None:
        super().__init__(source, read_only=True, data_only=True, keep_links=False)
        self._scratch = scratch

    def read_strings(self) -> None:
        if part := self.package.find(SHARED_STRINGS):
            with self.archive.open(part.PartName[1:]) as xml:
                self.shared_strings = _Strings(xml, self._scratch)


class SheetRow(msgspec.Struct):
    """A row's cells, by column number: `cells` has those with text, and `typed` those with a number or a boolean.

    `unsaved` lists the formulas with no saved value, and `rounded` the numbers whose format hides some digits.
    """

    line: int
    is_hidden: bool = False
    cells: dict[int, str] = {}
    typed: dict[int, TypedCell] = {}
    unsaved: list[int] = []
    rounded: list[int] = []

    def size(self) -> int:
        return sum(map(utf8_size, self.cells.values()))

    def cells_in(self, columns: list[int]) -> list[str]:
        return [self.cells.get(column, "") for column in columns]


class _Parser(WorkSheetParser):
    def __init__(self, xml: IO[bytes], sheet: Sheet) -> None:
        super().__init__(xml, sheet.strings, data_only=True)
        self._placeholders = (None, 0) if sheet.has_placeholders else (None,)

    def parse_cell(self, element: Element) -> dict[str, Any]:
        cell: dict[str, Any] = super().parse_cell(element)
        if cell["value"] in self._placeholders and cell["data_type"] == "n":
            cell["is_unsaved"] = element.find(FORMULA_TAG) is not None
        return cell


def rows_of(sheet: Sheet, formatted: bool = True) -> Iterator[SheetRow]:
    """The rows that have any text or formula. With `formatted`, a number is as its format shows it."""
    with sheet.open_xml() as xml:
        parser = _Parser(xml, sheet)
        for line, parsed in parser.parse():
            if line > SHEET_ROWS:
                raise ValueError(f"it has a row {line}, and a sheet ends at {SHEET_ROWS}")
            # The entry is popped, since the parser would keep every row's height.
            is_hidden = parser.row_dimensions.pop(str(line), {}).get("hidden") in ("1", "true")
            row = SheetRow(line, is_hidden)
            for cell in parsed:
                value, column = cell["value"], cell["column"]
                text = ""
                if cell.get("is_unsaved"):
                    row.unsaved.append(column)
                elif isinstance(value, str):
                    text = encodable(unescape(value))
                elif isinstance(value, bool):
                    text = str(value).upper()
                    row.typed[column] = (value, 0)
                elif value is not None:
                    style = sheet.style_of(cell["style_id"] or 0)
                    number = value
                    if cell["data_type"] == "d":  # The strict form of xlsx writes a date as text.
                        number = to_excel(value, sheet.epoch)  # type: ignore[no-untyped-call]
                    text, whole = shown(number, style, formatted)
                    typed = style.in_1900(number), style.stored
                    row.typed[column] = typed if whole is None else (*typed, whole)
                    # A dash for zero hides nothing that a prompt needs.
                    if whole and number:
                        row.rounded.append(column)
                if text:
                    row.cells[column] = text
            if row.cells or row.unsaved:
                yield row
