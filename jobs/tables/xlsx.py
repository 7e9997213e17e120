"""Excel workbooks. Cells become text as in a CSV export, and the numbers behind it can be kept too."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import msgspec
import pyarrow as pa
from openpyxl.utils import get_column_letter

from headrace.base.errors import BadInput, is_disk_full
from headrace.base.settings import Settings
from headrace.jobs.tables import sizes
from headrace.jobs.tables.grid import Grid
from headrace.jobs.tables.header import SAMPLE_RECORDS, Record, find_header, has_names
from headrace.jobs.tables.layout import Layout, layout_of, unmerged
from headrace.jobs.tables.sheet import SheetRow, rows_of
from headrace.jobs.tables.spec import ReadOptions
from headrace.jobs.tables.table import BATCH_BYTES, TYPED_KEY, Table, in_batches
from headrace.jobs.tables.template import Columns
from headrace.jobs.tables.workbook import open_workbook
from headrace.jobs.text import expands_too_far, too_long

# Sheets are streamed. Every other part is read whole before the first row, even for a preview.
_MAX_PART_BYTES = 512 * 2**20
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, SyntaxError, OSError)
# It begins with a code that is no character.
_TYPED_COLUMN = "\uffff typed"
_CALCULATE = "Open the workbook in a spreadsheet, and save it."

warnings.filterwarnings("ignore", module="openpyxl")


class _Top(NamedTuple):
    """A sheet's header, the rows above it, and the columns that its first rows use."""

    header: SheetRow
    above: dict[int, SheetRow]
    columns: set[int]


def read_xlsx(
    source: IO[bytes], names: Sequence[str], options: ReadOptions, limit: int, settings: Settings, typed: bool
) -> Table:
    """`limit` is what its parts may expand to."""
    with _reporting_damage():
        _check_archive(source, limit)
        book = open_workbook(source, settings.scratch_dir)
        sheet, top = _choose_sheet(book, names, options)
        layout = layout_of(sheet, top.header.line, top.columns)
    columns = layout.columns
    detected: dict[str, Any] = {"format": "xlsx", "sheet": sheet.title}
    if others := [other.title for other in book.worksheets if other is not sheet]:
        detected["skipped_sheets"] = others
    header = Record(top.header.line, _with_names_from_above(top, layout).under(columns))
    grid = Grid(header, options, detected, columns)
    merges = [merge for merge in layout.merges if merge.top >= grid.first_line]
    grid.count("empty_columns", columns[-1] - len(columns))
    grid.count("merged_ranges", len(merges))
    rows = _rows_from(sheet, grid, options.number_formats)
    if merges:
        rows = unmerged(rows, merges, columns)
    records = grid.rows(_records(rows, columns, _used(grid.schema.names, columns, names), grid, settings))
    if typed:
        schema = pa.schema([*grid.schema, (_TYPED_COLUMN, pa.binary())], {TYPED_KEY: _TYPED_COLUMN})
        batches = in_batches(_with_typed(records, grid.schema.names), schema)
    else:
        schema, batches = grid.schema, in_batches((record.cells for record in records), grid.schema)
    return Table(schema, batches, detected, None, grid.warnings, lambda: min(1, grid.line / max(layout.rows, 1)))


def _used(column_names: list[str], columns: list[int], names: Sequence[str]) -> set[int]:
    index, numbers = Columns(column_names), dict(zip(column_names, columns, strict=True))
    return {numbers[place[0]] for name in names if (place := index.locate(name))}


def _choose_sheet(book: Any, names: Sequence[str], options: ReadOptions) -> tuple[Any, _Top]:
    titles = [sheet.title for sheet in book.worksheets]
    if options.sheet is not None and options.sheet not in titles:
        raise BadInput(f"The workbook has no sheet {options.sheet!r}. It has {titles}.", param="read.sheet")
    tops: dict[str, _Top] = {}
    for sheet in book.worksheets:
        wanted = sheet.sheet_state == "visible" if options.sheet is None else sheet.title == options.sheet
        if wanted and (top := _top(sheet, names, options)):
            tops[sheet.title] = top
    if not tops:
        raise BadInput("The workbook has no rows.", code="empty_file")
    matching = [title for title, top in tops.items() if has_names(list(top.header.cells.values()), names)]
    if len(matching) > 1:
        raise BadInput(f"The sheets {matching} all have the prompt's columns. Set `sheet`.", code="ambiguous_sheet")
    title = next(iter(matching or tops))
    return book[title], tops[title]


def _top(sheet: Any, names: Sequence[str], options: ReadOptions) -> _Top | None:
    sample: dict[int, SheetRow] = {}
    size = 0
    for row in rows_of(sheet, options.number_formats):
        # A row just above a given header may hold some of its names.
        if row.line >= (options.header_line or 0) - 1:
            sample[row.line] = row
            size += row.size()
        if len(sample) == SAMPLE_RECORDS or (size >= BATCH_BYTES and row.line >= (options.header_line or 0)):
            break
    # The first column stays first even if it is empty, since a header need not name that one.
    used = sorted({1}.union(*(row.cells for row in sample.values())))
    header = find_header([Record(row.line, row.under(used)) for row in sample.values()], names, options)
    if header is None:
        return None
    columns = {column for row in sample.values() if row.line >= header.line for column in row.cells}
    above = {line: row for line, row in sample.items() if line < header.line}
    return _Top(sample[header.line], above, columns)


def _check_archive(source: IO[bytes], limit: int) -> None:
    parts = {part.filename: part.file_size for part in zipfile.ZipFile(source).infolist()}
    if not any(name.startswith("xl/") for name in parts):
        raise BadInput("The file is a zip archive among other files. Unpack it.")
    if sum(parts.values()) > limit:
        raise expands_too_far(limit)
    if any(size > _MAX_PART_BYTES for name, size in parts.items() if "/worksheets/" not in name):
        message = f"The workbook holds more than {_MAX_PART_BYTES:,} bytes of text, the limit on a workbook's text."
        raise BadInput(f"{message} Save it as CSV.")


def _with_names_from_above(top: _Top, layout: Layout) -> SheetRow:
    """Under a header of two rows, a column that has only one name has it merged over both."""
    line = top.header.line
    for merge in layout.merges:
        first = top.above.get(merge.top)
        if first and merge.bottom >= line and merge.left in first.cells:
            top.header.cells.setdefault(merge.left, first.cells[merge.left])
    return top.header


def _rows_from(sheet: Any, grid: Grid, formatted: bool) -> Iterator[SheetRow]:
    """With the empty ones between them, where those are kept."""
    following = grid.first_line
    for row in rows_of(sheet, formatted):
        if row.line < grid.first_line:
            continue
        if grid.keeps_empty_rows:
            yield from (SheetRow(line, {}, {}, []) for line in range(following, row.line))
        else:
            grid.count("empty_rows", max(row.line - following, 0))
        grid.count("hidden_rows_read", row.is_hidden)
        following = row.line + 1
        yield row


def _records(
    rows: Iterator[SheetRow], columns: list[int], used: set[int], grid: Grid, settings: Settings
) -> Iterator[Record]:
    """`used` are the columns that the prompt reads."""
    places = {column: place for place, column in enumerate(columns)}
    total = 0
    with _reporting_damage():
        for row in rows:
            if not row.cells.keys() <= places.keys():
                raise ValueError(f"row {row.line} has a cell whose address cannot be read")
            size = row.size()
            if size > settings.max_line_bytes:
                raise too_long(f"Row {row.line}", settings.max_line_bytes, row.line)
            total += size
            sizes.check_total(total, settings)
            for column in () if row.line in grid.skipped else row.unsaved:
                if column in used:
                    message = f"The cell {get_column_letter(column)}{row.line} is a formula with no saved value."
                    raise BadInput(f"{message} {_CALCULATE}", code="formula_without_value", line=row.line)
                grid.count("formulas_without_value")
                grid.warnings.add(f"Some formulas have no saved value, and are empty in the result. {_CALCULATE}")
            typed = {places[column]: held for column, held in row.typed.items() if column in places}
            yield Record(row.line, row.under(columns), typed)


def _with_typed(records: Iterator[Record], names: list[str]) -> Iterator[list[Any]]:
    for _, cells, typed in records:
        by_name = {names[place]: held for place, held in typed.items()} if typed else {}
        yield [*cells, msgspec.json.encode(by_name)]


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if is_disk_full(error):
            raise
        raise BadInput(f"The xlsx file is damaged or cut short: {error}") from None
