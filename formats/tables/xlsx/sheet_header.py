"""Finds a workbook's table: its sheet, and its header there."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from headrace.base.errors import BadInput
from headrace.formats.tables.header import SAMPLE_RECORDS, Record, find_header, has_names
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.table import BATCH_BYTES
from headrace.formats.tables.xlsx.layout import Merge
from headrace.formats.tables.xlsx.sheet import SheetRow, rows_of


class Top(NamedTuple):
    """A sheet's first rows by their lines, and the header among them."""

    sample: dict[int, SheetRow]
    header: SheetRow

    @property
    def columns(self) -> set[int]:
        return {column for row in self.sample.values() if row.line >= self.header.line for column in row.cells}

    def has(self, names: Sequence[str]) -> bool:
        return has_names(list(self.header.cells.values()), names)


def choose_sheet(book: Any, names: Sequence[str], options: ReadOptions) -> tuple[Any, Top]:
    titles = [sheet.title for sheet in book.worksheets]
    if options.sheet is not None and options.sheet not in titles:
        raise BadInput(f"The workbook has no sheet {options.sheet!r}. It has {titles}.", param="read.sheet")
    tops: dict[str, Top] = {}
    for sheet in book.worksheets:
        wanted = sheet.sheet_state == "visible" if options.sheet is None else sheet.title == options.sheet
        if wanted and (top := _top(_sample(sheet, options), names, options)):
            tops[sheet.title] = top
    if not tops:
        raise BadInput("The workbook has no rows.", code="empty_file")
    matching = [title for title, top in tops.items() if top.has(names)]
    if len(matching) > 1:
        raise BadInput(f"The sheets {matching} all have the prompt's columns. Set `sheet`.", code="ambiguous_sheet")
    title = next(iter(matching or tops))
    return book[title], tops[title]


def with_merges(top: Top, merges: list[Merge], names: Sequence[str], options: ReadOptions) -> Top:
    """In a header of several rows, a column that has only one name has it merged over them all."""
    sample = top.sample
    tall = [merge for merge in merges if merge.top < merge.bottom and merge.top in sample and merge.bottom in sample]
    if not (tall and options.header):
        return top
    for merge in tall:
        if name := sample[merge.top].cells.get(merge.left):
            sample[merge.bottom].cells.setdefault(merge.left, name)
    top = _top(sample, names, options) or top
    last = max((merge.bottom for merge in tall if merge.top == top.header.line), default=None)
    if last and not options.header_line and ((lower := Top(sample, sample[last])).has(names) or not names):
        return lower
    return top


def _sample(sheet: Any, options: ReadOptions) -> dict[int, SheetRow]:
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


def _top(sample: dict[int, SheetRow], names: Sequence[str], options: ReadOptions) -> Top | None:
    # The first column stays first even if it is empty, since a header need not name that one.
    used = sorted({1}.union(*(row.cells for row in sample.values())))
    header = find_header([Record(row.line, row.under(used)) for row in sample.values()], names, options)
    return Top(sample, sample[header.line]) if header else None
