"""Finds the header among the first rows of a CSV file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from headrace.formats.tables.columns import loosely
from headrace.formats.tables.options import ReadOptions

SAMPLE_RECORDS = 200

_MADE_UP_NAME = re.compile(r"column_\d+")
# A number, a date or a time.
_FIGURE = re.compile(r"\W*+\d[\d\W]*+")
_TOTAL = re.compile(r"\s*(grand )?(totals?|sum|summe|gesamt|totale|totaal|итого|合計|合计):?\s*", re.IGNORECASE)
# A sheet cell's number or boolean, and its number format as a built-in id or a code.
TypedCell = tuple[float, int | str]


class Record(NamedTuple):
    """`typed` has those of a sheet's cells that are not text, by their index in `cells`."""

    line: int
    cells: list[str]
    typed: dict[int, TypedCell] | None = None


def has_names(cells: Sequence[str], names: Sequence[str]) -> bool:
    given = {loosely(cell) for cell in cells}
    wanted = {name for name in map(loosely, names) if name in given or not _MADE_UP_NAME.fullmatch(name)}
    return bool(wanted) and wanted <= given


def find_header(sample: Sequence[Record], names: Sequence[str], options: ReadOptions) -> Record | None:
    """The first record that has `names`, or else the first that fills the usual columns, which a title does not.

    For a table with no header, the first row.
    """
    records = [record for record in sample if _filled(record)]
    if options.header_line is not None:
        return next((record for record in records if record.line == options.header_line), None)
    if not records or not options.header:
        return next(iter(records), None)
    used = Counter(n for record in records for n in _filled(record))
    fullest = max(used.values())
    # pandas leaves its index, the first column, unnamed.
    needed = {n for n, count in used.items() if n > 0 and count * 2 >= fullest}
    whole = [record for record in records if needed <= _filled(record)]
    named = [record for record in records if has_names(record.cells, names)]
    if len(named) > 1 and len(_filled(named[0])) == 1 < len(_filled(named[1])) and named[1] in whole:
        return named[1]  # The first is a title that happens to be a column's name.
    if named or not whole:
        return (named or records)[0]
    if _could_be_names(whole[0], records):
        return whole[0]
    # A header that leaves a column unnamed is not in `whole`, so look above the first row that is.
    above = (record for record in records if record.line < whole[0].line)
    wide = (record for record in above if len(_filled(record)) * 2 > len(needed) + 1)
    return next((record for record in wide if _could_be_names(record, records)), whole[0])


def is_second_header(rows: Sequence[Record]) -> bool:
    """Whether the first row has only words, and has some over a column of figures, as a row of units does."""
    first, *others = rows
    if any(map(_FIGURE.fullmatch, first.cells)):
        return False
    columns = ([row.cells[n] for row in others if row.cells[n].strip()] for n in _filled(first))
    return any(len(cells) > 1 and all(map(_FIGURE.fullmatch, cells)) for cells in columns)


def is_total(row: Record) -> bool:
    label, *others = [cell for cell in row.cells if cell.strip()] or [""]
    return bool(_TOTAL.fullmatch(label) and others and all(map(_FIGURE.fullmatch, others)))


def _filled(record: Record) -> set[int]:
    return {n for n, cell in enumerate(record.cells) if cell.strip()}


def _could_be_names(header: Record, records: Sequence[Record]) -> bool:
    """A column's name is seldom a figure, and seldom appears among the column's own values."""
    if any(_FIGURE.fullmatch(cell) for cell in header.cells):
        return False
    below = [record.cells for record in records if record.line > header.line and record.cells != header.cells]
    return not any(name and name == cell for cells in below for name, cell in zip(header.cells, cells, strict=False))
