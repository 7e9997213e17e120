"""Finds a workbook's table before its first row is read: its sheet, header, columns and merged cells."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from openpyxl.utils import column_index_from_string, get_column_letter

from headrace.base.errors import BadInput
from headrace.base.settings import MIB
from headrace.formats.checkpoints import checkpoint
from headrace.formats.tables.grid import SAMPLE_RECORDS, Record, find_header, has_names
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.table import BATCH_BYTES
from headrace.formats.tables.xlsx.workbook import Sheet, SheetRow, rows_of

_MAX_MERGES = 500_000
_CELL = rb"([A-Z]{1,3})(\d{1,10})"
_ADDRESS = re.compile(rb"""\sr\s*=\s*["']%b["']""" % _CELL)
_VALUE_ENDS = (b"</v>", b"</is>", b":v>", b":is>")
_MERGE = re.compile(rb"""<(?:\w++:)?mergeCell\s++ref\s*=\s*["']%b:%b["']""" % (_CELL, _CELL))


class Merge(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int


class Layout(NamedTuple):
    """`last_line` is that of the last value. Rows that have only formatting may follow."""

    last_line: int
    columns: set[int]
    merges: list[Merge]


class SheetHead(NamedTuple):
    """A sheet's first rows by line number, and the header among them."""

    sheet: Sheet
    sample: dict[int, SheetRow]
    header: SheetRow

    @property
    def columns(self) -> set[int]:
        return {column for row in self.sample.values() if row.line >= self.header.line for column in row.cells}

    def has(self, names: Sequence[str]) -> bool:
        return has_names(list(self.header.cells.values()), names)


def layout_of(head: SheetHead) -> Layout:
    """The layout's columns are the head's, and any other that has a cell from the header's line on.

    The XML is searched with patterns, since parsing it would double the time that every workbook takes.
    """
    sheet, first_line, columns = head.sheet, head.header.line, head.columns
    merges: list[Merge] = []
    other_cell = _other_cell(columns)
    has_addresses, last_line = True, first_line
    for text in _whole_tags(sheet):
        last_line = _line_of_last_value(text) or last_line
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
                last_line = row.line
    return Layout(last_line, columns, sorted(merges))


def _line_of_last_value(xml: bytes) -> int | None:
    value_at = max(map(xml.rfind, _VALUE_ENDS))
    address = _ADDRESS.match(xml, xml.rfind(b" r=", 0, value_at)) if value_at > 0 else None
    return int(address[2]) if address else None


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
    return re.compile(rf'<(?:\w++:)?c(?! r="(?:{columns})\d)((?:\s[^<>]*+)?)(?<!/)>(?!</)'.encode())


def _whole_tags(sheet: Sheet) -> Iterator[bytes]:
    """The sheet's XML, in pieces that do not end inside a tag."""
    with sheet.open_xml() as xml:
        rest = b""
        while chunk := xml.read(max(MIB, len(rest))):
            checkpoint()
            whole, end, rest = (rest + chunk).rpartition(b">")
            yield whole + end


def choose_sheet(sheets: list[Sheet], names: Sequence[str], options: ReadOptions) -> SheetHead:
    titles = [sheet.title for sheet in sheets]
    if options.sheet is not None and options.sheet not in titles:
        raise BadInput(f"The workbook has no sheet {options.sheet!r}. It has {titles}.", param="read.sheet")
    heads = []
    for sheet in sheets:
        wanted = sheet.is_visible if options.sheet is None else sheet.title == options.sheet
        if wanted and (head := _head(sheet, _sample(sheet, options), names, options)):
            heads.append(head)
    if not heads:
        raise BadInput("The workbook has no rows.", code="empty_file")
    matching = [head for head in heads if head.has(names)]
    if len(matching) > 1:
        titles = [head.sheet.title for head in matching]
        raise BadInput(f"The sheets {titles} all have the prompt's columns. Set `sheet`.", code="ambiguous_sheet")
    return (matching or heads)[0]


def with_merges(head: SheetHead, merges: list[Merge], names: Sequence[str], options: ReadOptions) -> SheetHead:
    """In a header of several rows, a column that has only one name has that name merged across all the rows."""
    sample = head.sample
    tall = [merge for merge in merges if merge.top < merge.bottom and merge.top in sample and merge.bottom in sample]
    if not (tall and options.header):
        return head
    for merge in tall:
        if name := sample[merge.top].cells.get(merge.left):
            sample[merge.bottom].cells.setdefault(merge.left, name)
    head = _head(head.sheet, sample, names, options) or head
    last = max((merge.bottom for merge in tall if merge.top == head.header.line), default=None)
    if not last or options.header_line:
        return head
    lower = head._replace(header=sample[last])
    return lower if lower.has(names) or not names else head


def _sample(sheet: Sheet, options: ReadOptions) -> dict[int, SheetRow]:
    sample: dict[int, SheetRow] = {}
    size, header_line = 0, options.header_line or 0
    for row in rows_of(sheet, options.number_formats):
        # A row just above a given header may hold some of its names.
        if row.line >= header_line - 1:
            sample[row.line] = row
            size += row.size()
        if len(sample) == SAMPLE_RECORDS or (size >= BATCH_BYTES and row.line >= header_line):
            break
    return sample


def _head(sheet: Sheet, sample: dict[int, SheetRow], names: Sequence[str], options: ReadOptions) -> SheetHead | None:
    # The first column stays first even if it is empty, since a header need not name it.
    used = sorted({1}.union(*(row.cells for row in sample.values())))
    header = find_header([Record(row.line, row.cells_in(used)) for row in sample.values()], names, options)
    return SheetHead(sheet, sample, sample[header.line]) if header else None
