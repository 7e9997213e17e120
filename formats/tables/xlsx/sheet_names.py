"""Names the sheets that a user could choose from, without reading the workbook's text or its styles."""

import re
import zipfile
import zlib
from typing import IO, Any

from openpyxl.reader.excel import ExcelReader

from headrace.base.settings import MIB
from headrace.formats.tables.folders.archive import is_workbook

# A sheet that is larger, or later, is taken to have cells.
_SMALL_SHEET_BYTES = 64 * 2**10
_MOST_OPENED = 100
_MOST_INDEX_BYTES = 16 * MIB
# The parts that list the sheets, which are read whole.
_INDEX = re.compile(r"\[Content_Types\]\.xml|.*workbook[^/]*")
# A cell's value, inline text or formula.
_CONTENT = re.compile(rb"<(?:\w++:)?(?:v|is|f)[\s>]")
# zipfile raises RuntimeError for a password or an unknown method, and openpyxl the others for XML that it misreads.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_MISREAD = (LookupError, TypeError, ValueError, SyntaxError, AttributeError)


def sheet_names(source: IO[bytes]) -> list[str]:
    """The visible sheets that may have cells, in order. Any other kind of file, or a damaged one, has none."""
    try:
        return _names(ExcelReader(source, read_only=True, keep_links=False))
    except (*_DAMAGE, *_MISREAD):
        return []


def _names(reader: Any) -> list[str]:
    sizes = {part.filename: part.file_size for part in reader.archive.infolist()}
    if not is_workbook(sizes) or any(_INDEX.fullmatch(name) for name in sizes if sizes[name] > _MOST_INDEX_BYTES):
        return []
    reader.read_manifest()
    reader.read_workbook()
    names = []
    for number, (sheet, link) in enumerate(reader.parser.find_sheets()):
        if sheet.state == "visible" and link.target in sizes and "chartsheet" not in link.Type:
            is_opened = number < _MOST_OPENED and sizes[link.target] <= _SMALL_SHEET_BYTES
            if not is_opened or _CONTENT.search(reader.archive.read(link.target)):
                names.append(sheet.name)
    return names
