"""What has to be known of a whole sheet before its first row: the columns that it uses, and its merged cells.

This module searches the XML with patterns, since parsing it would double the time that every workbook takes.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from openpyxl.utils import column_index_from_string, get_column_letter

from headrace.base.errors import BadInput
from headrace.base.settings import MIB
from headrace.formats.checkpoints import checkpoint
from headrace.formats.tables.xlsx.sheet import SheetRow, rows_of
from headrace.formats.tables.xlsx.workbook import Sheet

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
    """`rows` includes the rows that have formatting but no values."""

    rows: int
    columns: set[int]
    merges: list[Merge]


def layout_of(sheet: Sheet, first_line: int, known: Collection[int]) -> Layout:
    """The layout's columns are those in `known`, and any other that has a cell from `first_line` on."""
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
            for left, top, right, bottom in _MERGE.findall(text):
                merges.append(Merge(int(top), _column(left), int(bottom), _column(right)))
            if len(merges) > _MAX_MERGES:
                raise BadInput(f"The sheet has more than {_MAX_MERGES:,} merged ranges, the limit. Unmerge them.")
    if not has_addresses:
        for row in rows_of(sheet):
            if row.line >= first_line:
                columns.update(row.cells, row.unsaved)
    return Layout(rows, columns, sorted(merges))


def unmerged(rows: Iterable[SheetRow], merges: list[Merge], columns: list[int]) -> Iterator[SheetRow]:
    """Give every cell of a merged range the range's value, which the file stores only in the first cell."""
    # By column: the range that covers the column, and that range's first row.
    covering: dict[int, tuple[Merge, SheetRow]] = {}
    for row in rows:
        covering = {column: (merge, first) for column, (merge, first) in covering.items() if merge.bottom >= row.line}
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


def _whole_tags(sheet: Sheet) -> Iterator[bytes]:
    """The sheet's XML, in pieces that do not end inside a tag."""
    with sheet.open_xml() as xml:
        rest = b""
        while chunk := xml.read(max(MIB, len(rest))):
            checkpoint()
            whole, end, rest = (rest + chunk).rpartition(b">")
            yield whole + end
