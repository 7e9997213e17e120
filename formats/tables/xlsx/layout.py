"""What has to be known of a whole sheet before its first row: the columns that it uses, and its merged cells.

It searches the XML and does not parse it, which would double the time that every workbook takes.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from openpyxl.utils import column_index_from_string, get_column_letter

from headrace.base.errors import BadInput
from headrace.base.settings import MIB
from headrace.formats.checkpoints import checkpoint
from headrace.formats.tables.xlsx.sheet import SheetRow, rows_of

_MAX_MERGES = 500_000
_CELL = rb"([A-Z]{1,3})(\d{1,10})"
_ADDRESS = re.compile(rb"""\sr\s*=\s*["']%b["']""" % _CELL)
_MERGE = re.compile(rb"""<(?:\w++:)?mergeCell\s++ref\s*=\s*["']%b:%b["']""" % (_CELL, _CELL))


class Merge(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int


class Layout(NamedTuple):
    """`rows` counts those that have only a format too."""

    rows: int
    columns: set[int]
    merges: list[Merge]


def layout_of(sheet: Any, first_line: int, known: Collection[int]) -> Layout:
    """Its columns are the known ones, and any other that has a cell from this line on."""
    columns = set(known)
    merges: list[Merge] = []
    other_cell = _other_cell(known)
    has_addresses, rows = True, 0
    for text in _whole_tags(sheet):
        rows += text.count(b"row>")
        for address in map(_ADDRESS.search, other_cell.findall(text)):
            if address is None:  # A writer may leave addresses out.
                has_addresses = False
            elif int(address[2]) >= first_line:
                columns.add(_column(address[1]))
        if b"mergeCell" in text:
            merges += (Merge(int(t), _column(a), int(b), _column(z)) for a, t, z, b in _MERGE.findall(text))
            if len(merges) > _MAX_MERGES:
                raise BadInput(f"The sheet has more than {_MAX_MERGES:,} merged ranges, the limit. Unmerge them.")
    if not has_addresses:
        for row in rows_of(sheet):
            if row.line >= first_line:
                columns.update(row.cells, row.unsaved)
    return Layout(rows, columns, sorted(merges))


def unmerged(rows: Iterable[SheetRow], merges: list[Merge], columns: list[int]) -> Iterator[SheetRow]:
    """Each cell of a merged range with the value that shows across it. The file has that only in the first."""
    # By column: the range that last began in it, and its first row.
    covering: dict[int, tuple[Merge, SheetRow]] = {}
    for row in rows:
        covering = {column: found for column, found in covering.items() if found[0].bottom >= row.line}
        for merge in merges[bisect_left(merges, (row.line,)) : bisect_left(merges, (row.line + 1,))]:
            if merge.left not in covering:
                spanned = columns[bisect_left(columns, merge.left) : bisect_right(columns, merge.right)]
                covering |= dict.fromkeys(spanned, (merge, row))
        for column, (merge, first) in covering.items():
            if merge.left in first.cells:
                row.cells[column] = first.cells[merge.left]
            if merge.left in first.typed:
                row.typed[column] = first.typed[merge.left]
        yield row


def _column(letters: bytes) -> int:
    return column_index_from_string(letters.decode())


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
            checkpoint()
            whole, end, rest = (rest + chunk).rpartition(b">")
            yield whole + end
