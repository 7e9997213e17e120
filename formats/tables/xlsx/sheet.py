"""One sheet of a workbook, read cell by cell, however far apart the cells lie.

openpyxl's `iter_rows` fills every gap, so this module uses the parser beneath it.
"""

from collections.abc import Iterator
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import Element

from openpyxl.utils.datetime import to_excel
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from headrace.formats.tables.cells import encodable
from headrace.formats.tables.header import TypedCell
from headrace.formats.tables.xlsx.limits import SHEET_ROWS
from headrace.formats.tables.xlsx.number_formats import shown
from headrace.formats.tables.xlsx.workbook import Sheet
from headrace.formats.text import utf8_size


class SheetRow(NamedTuple):
    """A row's cells, by column number: `cells` has those with text, and `typed` those with a number or a boolean.

    `unsaved` lists the formulas with no saved value, and `rounded` the numbers whose format hides some digits.
    """

    line: int
    cells: dict[int, str]
    typed: dict[int, TypedCell]
    unsaved: list[int]
    rounded: list[int]
    is_hidden: bool = False

    @classmethod
    def empty(cls, line: int, is_hidden: bool = False) -> "SheetRow":
        return cls(line, {}, {}, [], [], is_hidden)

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
            row = SheetRow.empty(line, is_hidden)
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
                    row.typed[column] = (style.in_1900(number), style.stored)
                    text, is_rounded = shown(number, style, formatted)
                    if is_rounded:
                        row.rounded.append(column)
                if text:
                    row.cells[column] = text
            if row.cells or row.unsaved:
                yield row
