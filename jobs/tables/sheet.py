"""One sheet of a workbook, read by the cells that it has, however far apart they lie.

openpyxl's `iter_rows` fills every gap, so this uses the parser beneath it.
"""

import datetime
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils import column_index_from_string, get_column_letter
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import WorkSheetParser

from headrace.base.settings import MIB
from headrace.jobs.tables.cells import encodable
from headrace.jobs.text import utf8_size

_ADDRESS = re.compile(rb"""\sr\s*=\s*["']([A-Z]{1,3})(\d{1,10})["']""")


class SheetRow(NamedTuple):
    """`cells` has only those with text, by their column's number."""

    line: int
    cells: dict[int, str]

    def size(self) -> int:
        return sum(map(utf8_size, self.cells.values()))

    def under(self, columns: list[int]) -> list[str]:
        return [self.cells.get(column, "") for column in columns]


def rows_of(sheet: Any) -> Iterator[SheetRow]:
    """The rows that have any text."""
    book = sheet.parent
    with sheet._get_source() as xml:
        parser: Any = WorkSheetParser(
            xml,
            sheet._shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
        )
        for line, parsed in parser.parse():
            parser.row_dimensions.clear()  # It would keep every row's height.
            cells = {cell["column"]: text for cell in parsed if (text := _text(ReadOnlyCell(sheet, **cell)))}
            if cells:
                yield SheetRow(line, cells)


def columns_below(sheet: Any, line: int, known: Collection[int]) -> set[int]:
    """The known columns, and any other that has a cell below this line.

    It searches the XML and does not parse it, which would double the time that every workbook takes.
    """
    columns = set(known)
    other_cell = _other_cell(known)
    for text in _whole_tags(sheet):
        for attributes in other_cell.findall(text):
            address = _ADDRESS.search(attributes)
            if address is None:  # A writer may leave addresses out.
                return columns.union(column for row in rows_of(sheet) if row.line > line for column in row.cells)
            if int(address[2]) > line:
                columns.add(column_index_from_string(address[1].decode()))
    return columns


def _other_cell(known: Collection[int]) -> re.Pattern[bytes]:
    """Matches a cell's opening tag, unless it has no content or is plainly in a known column."""
    endings: dict[str, str] = {}
    for letters in map(get_column_letter, known):
        endings[letters[:-1]] = endings.get(letters[:-1], "") + letters[-1]
    columns = "|".join(f"{start}[{ending}]" for start, ending in endings.items())
    return re.compile(rf'<(?:\w++:)?c(?! r="(?:{columns})\d)((?:\s[^<>]*+)?)(?<!/)>'.encode())


def _whole_tags(sheet: Any) -> Iterator[bytes]:
    """The sheet's XML, in pieces that do not end inside a tag."""
    with sheet._get_source() as xml:
        rest = b""
        while chunk := xml.read(max(MIB, len(rest))):
            whole, end, rest = (rest + chunk).rpartition(b">")
            yield whole + end


def _text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case str():
            return encodable(unescape(value))
        case bool():
            return str(value).upper()
        case int() | float() if value == int(value) and abs(value) < 1e21:
            # A format of zeros is how Excel keeps a postcode's leading ones.
            padding = len(cell.number_format) if re.fullmatch("0+", cell.number_format or "") else 0
            return f"{int(value):0{padding}d}"
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
    return str(value)
