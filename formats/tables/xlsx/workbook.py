"""Opens a workbook with its shared strings on the scratch disk.

Excel stores all of a workbook's text as shared strings, and openpyxl would hold them in memory.
"""

import weakref
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS_MAX_SIZE
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from headrace.base.settings import MIB
from headrace.formats.tables.xlsx.number_formats import Style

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
