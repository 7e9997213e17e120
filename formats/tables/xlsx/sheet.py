"""One sheet of a workbook, read by the cells that it has, however far apart they lie.

openpyxl's `iter_rows` fills every gap, so this uses the parser beneath it.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from openpyxl.utils.datetime import to_excel
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from headrace.formats.tables.cells import encodable
from headrace.formats.tables.xlsx.limits import SHEET_ROWS
from headrace.formats.tables.xlsx.number_formats import Style, shown
from headrace.formats.text import utf8_size


class SheetRow(NamedTuple):
    """Each part is by its column's number.

    `cells` has only those with text. `typed` has the value and format of each that holds a number or a truth.
    `unsaved` are formulas whose value the workbook does not have, and `rounded` numbers that show only in part.
    """

    line: int
    cells: dict[int, str]
    typed: dict[int, tuple[float, int | str]]
    unsaved: list[int]
    rounded: list[int]
    is_hidden: bool = False

    @classmethod
    def empty(cls, line: int, is_hidden: bool = False) -> "SheetRow":
        return cls(line, {}, {}, [], [], is_hidden)

    def size(self) -> int:
        return sum(map(utf8_size, self.cells.values()))

    def under(self, columns: list[int]) -> list[str]:
        return [self.cells.get(column, "") for column in columns]


class _Parser(WorkSheetParser):
    def __init__(self, xml: Any, sheet: Any) -> None:
        super().__init__(xml, sheet._shared_strings, data_only=True)
        self._placeholders = (None, 0) if sheet.parent.has_placeholders else (None,)

    def parse_cell(self, element: Any) -> Any:
        cell: Any = super().parse_cell(element)
        if cell["value"] in self._placeholders and cell["data_type"] == "n":
            cell["is_unsaved"] = element.find(FORMULA_TAG) is not None
        return cell


def rows_of(sheet: Any, formatted: bool = True) -> Iterator[SheetRow]:
    """The rows that have any text or formula. With `formatted`, a number is as its format shows it."""
    style_of = cache(partial(Style.of, sheet.parent))
    with sheet._get_source() as xml:
        parser: Any = _Parser(xml, sheet)
        for line, parsed in parser.parse():
            if line > SHEET_ROWS:
                raise ValueError(f"it has a row {line}, and a sheet ends at {SHEET_ROWS}")
            # It would keep every row's height.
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
                    text, row.typed[column] = str(value).upper(), (value, 0)
                elif value is not None:
                    style = style_of(cell["style_id"] or 0)
                    number = value
                    if cell["data_type"] == "d":  # The strict form of xlsx writes a date as text.
                        number = to_excel(value, sheet.parent.epoch)  # type: ignore[no-untyped-call]
                    row.typed[column] = (style.in_1900(number), style.stored)
                    text, is_rounded = shown(number, style, formatted)
                    if is_rounded:
                        row.rounded.append(column)
                if text:
                    row.cells[column] = text
            if row.cells or row.unsaved:
                yield row
