"""Opens a workbook with its shared strings on the scratch disk.

Excel stores all of a workbook's text as shared strings, and openpyxl would hold them in memory.
"""

import weakref
from array import array
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from headrace.base.settings import MIB

_STRING = f"{{{SHEET_MAIN_NS}}}si"
_HELD_BYTES = 16 * MIB
# XlsxWriter, and so pandas and Polars, store 0 as every formula's value, and ask Excel to calculate on opening.
_XLSXWRITER = b'<calcPr calcId="124519" fullCalcOnLoad="1"/>'


def open_workbook(source: IO[bytes], scratch: Path | None) -> Any:
    """With `has_placeholders`, a formula's value of 0 stands for none."""
    reader = _Reader(source, scratch)
    reader.read()
    book: Any = reader.wb
    book.has_placeholders = _XLSXWRITER in reader.archive.read(reader.parser.workbook_part_name)
    return book


class _Strings:
    """Texts by their number."""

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
