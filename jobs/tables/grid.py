"""Rows of text cells, from CSV or a spreadsheet: finding the header, and holding the rest to it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from headrace.base.errors import BadInput
from headrace.jobs.tables.spec import ReadOptions
from headrace.jobs.tables.table import Table, check_width, in_batches
from headrace.jobs.tables.template import loosely

SAMPLE_RECORDS = 200


class Record(NamedTuple):
    line: int
    cells: list[str]


def has_names(cells: Sequence[str], names: Sequence[str]) -> bool:
    return bool(names) and {loosely(name) for name in names} <= {loosely(cell) for cell in cells}


def find_header(sample: Sequence[Record], names: Sequence[str], line: int | None) -> Record | None:
    """The first record with the prompt's names; or else the first that looks whole, as a title does not."""
    records = [record for record in sample if any(cell.strip() for cell in record.cells)]
    if line is not None:
        return next((record for record in records if record.line == line), None)
    if not records:
        return None
    used = Counter(n for _, cells in records for n, cell in enumerate(cells) if cell.strip())
    fullest = max(used.values())
    # pandas leaves its index, the first column, unnamed.
    needed = [n for n, count in used.items() if n > 0 and count * 2 >= fullest]

    def whole(record: Record) -> bool:
        return all(n < len(record.cells) and record.cells[n].strip() for n in needed)

    named = [record for record in records if has_names(record.cells, names)]
    if len(named) > 1 and sum(map(bool, named[0].cells)) == 1 and whole(named[1]):
        return named[1]  # A title that happens to be a column's name.
    return next(iter(named), None) or next(filter(whole, records), records[0])


def as_table(
    header: Record,
    records: Iterable[Record],
    options: ReadOptions,
    detected: dict[str, Any],
    numbers: Sequence[int] | None = None,
) -> Table:
    """`records` may start above the header. `numbers` has the columns' places in the file, if some are left out."""
    line, cells = header
    check_width(len(cells), line)
    names = _column_names(cells, numbers or range(1, len(cells) + 1))
    if renamed := [name for name, cell in zip(names, cells, strict=True) if name != cell]:
        detected["named_columns"] = renamed
    detected["header_line"] = line
    schema = pa.schema([(name, pa.string()) for name in names])
    return Table(schema, in_batches(_rows(header, records, options, detected), schema), detected)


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


def _rows(
    header: Record, records: Iterable[Record], options: ReadOptions, detected: dict[str, Any]
) -> Iterator[list[str]]:
    header_line, names = header
    width = len(names)
    # A separator that ends the header makes a column that rows need not have.
    least = max(n for n, name in enumerate(names, 1) if name.strip())
    for line, cells in records:
        if line <= header_line:
            continue
        if not "".join(cells).strip():
            detected["empty_rows"] = detected.get("empty_rows", 0) + 1
            continue
        if len(cells) != width:
            found = f"Line {line} has {len(cells)} cells, but the header on line {header_line} has {width}."
            if "".join(cells[width:]).strip():
                hint = "Quote any cell that holds the separator, or set `separator` or `header_line`."
                raise BadInput(f"{found} {hint}", code="ragged_row", line=line)
            if len(cells) < least and not options.pad_short_rows:
                hint = "Quote any cell that holds a line break, or set `pad_short_rows` if its last cells are empty."
                raise BadInput(f"{found} {hint}", code="ragged_row", line=line)
            cells = [*cells[:width], *[""] * (width - len(cells))]
        yield cells
