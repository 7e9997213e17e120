"""Finds the header among the records of a CSV file or a sheet, and turns the others into rows that fit it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from headrace.base.errors import BadInput
from headrace.formats.tables.columns import loosely
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.table import check_width

SAMPLE_RECORDS = 200

_MADE_UP_NAME = re.compile(r"column_\d+")
# A number, a date or a time.
_FIGURE = re.compile(r"\W*+\d[\d\W]*+")
_TOTAL = re.compile(r"\s*(grand )?(totals?|sum|summe|gesamt|totale|totaal|итого|合計|合计):?\s*", re.IGNORECASE)
# A sheet cell's number or boolean, its number format as a built-in id or a code, and its whole value as text if the
# format hides a part of it.
TypedCell = tuple[float, int | str] | tuple[float, int | str, str]
# How much is kept of the first rows, to look for a second header row. Only a short cell can be a number.
_SAMPLE_ROWS = 20
_SAMPLE_CHARS = 40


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
    # A header that leaves a column unnamed is not in `whole`, so look above the first row that is.
    above = [record for record in records if record.line < whole[0].line]
    if _could_be_names(whole[0], records):
        if is_second_header([record for record in whole if len(record.cells) == len(whole[0].cells)]):
            return whole[0]
        # Words over words may be a header or a row. A title is short or set apart, and the upper choice loses no row.
        above = [record for record in above[-1:] if _is_next_to(record, whole[0])]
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


def _is_next_to(upper: Record, lower: Record) -> bool:
    return upper.line + 1 == lower.line and not any(cell.rstrip().endswith(":") for cell in upper.cells)


def _could_be_names(header: Record, records: Sequence[Record]) -> bool:
    """A column's name is seldom a figure, and seldom appears among the column's own values."""
    if any(_FIGURE.fullmatch(cell) for cell in header.cells):
        return False
    below = [record.cells for record in records if record.line > header.line and record.cells != header.cells]
    return not any(name and name == cell for cells in below for name, cell in zip(header.cells, cells, strict=False))


class Grid:
    """For a table with no header, `header` is the first row. `numbers` has each column's position in the file."""

    def __init__(
        self, header: Record, options: ReadOptions, detected: dict[str, Any], numbers: Sequence[int] | None = None
    ) -> None:
        self._width = len(header.cells)
        check_width(self._width, header.line)
        self._header = header
        self._options = options
        self._detected = detected
        self.warnings: set[str] = set()
        self.skipped = set(options.skip_lines or ())
        self.first_line = header.line + 1 if options.header else options.header_line or 1
        # The line of the latest row.
        self.line = self.first_line
        # With one column, an empty row is a missing value, and the rows after it would move up.
        self.keeps_empty_rows = self._width == 1 if options.keep_empty_rows is None else options.keep_empty_rows
        given = header.cells if options.header else [""] * self._width
        names = _column_names(given, numbers or range(1, self._width + 1))
        self.schema = pa.schema([(name, pa.string()) for name in names])
        # A separator that ends the header makes a column that rows need not have.
        self._min_width = max(n for n, name in enumerate(header.cells, 1) if name.strip())
        if not options.header:
            detected["no_header"] = True
            return
        if renamed := [name for name, cell in zip(names, given, strict=True) if name != cell]:
            detected["named_columns"] = renamed
        detected["header_line"] = header.line

    def count(self, what: str, number: int = 1) -> None:
        if number:
            self._detected[what] = self._detected.get(what, 0) + number

    def rows(self, records: Iterable[Record]) -> Iterator[Record]:
        """The rows among the records from `first_line` on. A blank line is a record with no cells."""
        rows = self._rows(records)
        first, row = [], None
        for row in islice(rows, _SAMPLE_ROWS):
            self.line = row.line
            first.append(Record(row.line, [cell[:_SAMPLE_CHARS] for cell in row.cells]))
            yield row
        if first and self._options.header and self._width > 1 and is_second_header(first):
            self.warn_of(first[0].line, "a second row of the header")
        for row in rows:
            self.line = row.line
            yield row
        if row and is_total(row):
            self.warn_of(row.line, "a row of totals")

    def warn_of(self, line: int, what: str) -> None:
        remedy = "`skip_lines` leaves a line out, in every file of the input."
        self.warnings.add(f"Line {line} looks like {what}, and is run as a row. {remedy}")

    def _rows(self, records: Iterable[Record]) -> Iterator[Record]:
        blank, last_name = 0, self._header.cells[-1]
        for record in records:
            line, cells, _ = record
            if line in self.skipped:
                self.count("skipped_lines")
                continue
            if not cells:
                blank += 1
                continue
            if blank:
                yield from self._empty_rows(line - blank, blank, self.keeps_empty_rows)
                blank = 0
            if not "".join(cells).strip():
                self.count("empty_rows_kept" if self.keeps_empty_rows else "empty_rows")
                if not self.keeps_empty_rows:
                    continue
            elif (cells[-1] == last_name or cells[0][:1] == "\ufeff") and self._repeats_header(cells):
                self.count("repeated_headers")
                continue
            yield record if len(cells) == self._width else self._fitted(record)
        # Editors leave blank lines at the end, and no row's place depends on them.
        yield from self._empty_rows(0, blank, bool(self._options.keep_empty_rows))

    def _empty_rows(self, line: int, count: int, keep: bool) -> Iterator[Record]:
        self.count("empty_rows_kept" if keep else "empty_rows", count)
        return (Record(line + n, [""] * self._width) for n in range(count if keep else 0))

    def _repeats_header(self, cells: list[str]) -> bool:
        names = self._header.cells
        # Files joined with `cat` keep their BOMs, and a BOM hides an opening quote.
        joined = cells[0] in (f"\ufeff{names[0]}", f'\ufeff"{names[0]}"')
        if not self._options.header or cells[1:] != names[1:] or not (joined or cells[0] == names[0]):
            return False
        if self._width > 1 or joined:
            return True
        self.warnings.add("A row is the same as the header. With one column it may be a value, so it is kept.")
        return False

    def _fitted(self, record: Record) -> Record:
        line, cells, width = record.line, record.cells, self._width
        reference = "the header on line" if self._options.header else "line"
        found = f"Line {line} has {len(cells)} cells, but {reference} {self._header.line} has {width}."
        if "".join(cells[width:]).strip():
            hint = "Quote any cell that holds the separator, or set `separator` or `header_line`."
            raise BadInput(f"{found} {hint}", code="ragged_row", line=line)
        if len(cells) < self._min_width and "".join(cells).strip() and not self._options.pad_short_rows:
            hint = "Quote any cell that holds a line break, or set `pad_short_rows` if its last cells are empty."
            raise BadInput(f"{found} {hint}", code="ragged_row", line=line)
        return Record(line, [*cells[:width], *[""] * (width - len(cells))])


def _column_names(cells: list[str], numbers: Sequence[int]) -> list[str]:
    names: dict[str, None] = {}
    given = set(cells)
    suffixes: Counter[str] = Counter()
    for number, cell in zip(numbers, cells, strict=True):
        name = base = cell if cell.strip() else f"column_{number}"
        while name in names or (name != cell and name in given):
            suffixes[base] += 1
            name = f"{base}_{suffixes[base]}"
        names[name] = None
    return list(names)
