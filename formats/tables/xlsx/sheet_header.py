"""Finds a workbook's table: its sheet, and its header there."""

from collections.abc import Sequence
from typing import NamedTuple

from headrace.base.errors import BadInput
from headrace.formats.tables.header import SAMPLE_RECORDS, Record, find_header, has_names
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.table import BATCH_BYTES
from headrace.formats.tables.xlsx.layout import Merge
from headrace.formats.tables.xlsx.sheet import SheetRow, rows_of
from headrace.formats.tables.xlsx.workbook import Sheet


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
