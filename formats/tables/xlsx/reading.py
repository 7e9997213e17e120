"""Excel workbooks. Cells become text as in a CSV export, and the numbers behind the text can be kept too."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO

import msgspec
import pyarrow as pa
from openpyxl.utils import get_column_letter

from headrace.base.errors import BadInput
from headrace.base.settings import Settings
from headrace.formats.source import reporting_damage
from headrace.formats.tables import sizes
from headrace.formats.tables.columns import Columns
from headrace.formats.tables.folders.archive import is_workbook
from headrace.formats.tables.grid import Grid, Record
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.table import TYPED_KEY, Table, in_batches
from headrace.formats.tables.xlsx.layout import Merge, choose_sheet, layout_of, unmerged, with_merges
from headrace.formats.tables.xlsx.workbook import Sheet, SheetRow, open_sheets, rows_of
from headrace.formats.text import expands_too_far, too_long

# Sheets are streamed. Every other part is read whole before the first row, even for a preview.
_MAX_PART_BYTES = 512 * 2**20
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, SyntaxError, OSError)
# The name starts with a Unicode noncharacter, so that no user's column has it.
_TYPED_COLUMN = "\uffff typed"
_CALCULATE = "Open the workbook in a spreadsheet, and save it."
_ROUNDED = (
    "Some numbers reach the prompts rounded, as the sheet shows them. The result keeps them whole. "
    "Set `number_formats` to false for every digit."
)
_MOST_WARNINGS = 5

warnings.filterwarnings("ignore", module="openpyxl")


def read_xlsx(
    source: IO[bytes], names: Sequence[str], options: ReadOptions, limit: int, settings: Settings, typed: bool
) -> Table:
    """`limit` is the most that the workbook's parts may expand to."""
    with reporting_damage("xlsx", _DAMAGE):
        _check_archive(source, limit)
        sheets = open_sheets(source, settings.scratch_dir)
        head = choose_sheet(sheets, names, options)
        sheet = head.sheet
        layout = layout_of(head)
    head = with_merges(head, layout.merges, names, options)
    columns = sorted(head.columns | layout.columns)
    detected: dict[str, object] = {"format": "xlsx", "sheet": sheet.title}
    if others := [other.title for other in sheets if other is not sheet]:
        detected["skipped_sheets"] = others
    header = Record(head.header.line, head.header.cells_in(columns))
    grid = Grid(header, options, detected, columns)
    merges = list(_merges_in_rows(layout.merges, columns, grid))
    grid.count("empty_columns", columns[-1] - len(columns))
    grid.count("merged_ranges", len(merges))
    rows = _rows_from(sheet, grid, options.number_formats)
    if merges:
        rows = unmerged(rows, merges, columns)
    numbers = dict(zip(grid.schema.names, columns, strict=True))
    places = map(Columns(numbers).locate, names)
    used = {numbers[name] for name, _ in filter(None, places)}
    records = grid.rows(_records(rows, columns, used, grid, settings))
    if typed:
        schema = pa.schema([*grid.schema, (_TYPED_COLUMN, pa.binary())], {TYPED_KEY: _TYPED_COLUMN})
        batches = in_batches(_with_typed(records, grid.schema.names), schema)
    else:
        schema, batches = grid.schema, in_batches((record.cells for record in records), grid.schema)
    above = grid.first_line - 1
    lines = max(layout.last_line - above, 1)
    return Table(schema, batches, detected, None, grid.warnings, lambda: min(1, (grid.line - above) / lines))


def _check_archive(source: IO[bytes], limit: int) -> None:
    parts = {part.filename: part.file_size for part in zipfile.ZipFile(source).infolist()}
    if not is_workbook(parts):
        raise BadInput("The file is a zip archive among other files. Unpack it.")
    if sum(parts.values()) > limit:
        raise expands_too_far(limit)
    if any(size > _MAX_PART_BYTES for name, size in parts.items() if "/worksheets/" not in name):
        message = f"The workbook holds more than {_MAX_PART_BYTES:,} bytes of text, the limit on a workbook's text."
        raise BadInput(f"{message} Save it as CSV.")


def _merges_in_rows(merges: list[Merge], columns: list[int], grid: Grid) -> Iterator[Merge]:
    """A range across the whole table is left out, since it is a heading or a footnote, and no column's value."""
    for merge in merges:
        if merge.top < grid.first_line:
            continue
        if not merge.left <= columns[0] < columns[-1] <= merge.right:
            yield merge
        elif merge.top not in grid.skipped and len(grid.warnings) < _MOST_WARNINGS:
            grid.warn_of(merge.top, "a heading across the table")


def _rows_from(sheet: Sheet, grid: Grid, formatted: bool) -> Iterator[SheetRow]:
    """The rows from the grid's first line on, with the empty rows between them if the grid keeps those."""
    following = grid.first_line
    for row in rows_of(sheet, formatted):
        if row.line < grid.first_line:
            continue
        if grid.keeps_empty_rows:
            yield from map(SheetRow, range(following, row.line))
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
    with reporting_damage("xlsx", _DAMAGE):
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
            if row.rounded:
                grid.count("rounded_numbers", len(row.rounded))
                grid.warnings.add(_ROUNDED)
            typed = {places[column]: held for column, held in row.typed.items() if column in places}
            yield Record(row.line, row.cells_in(columns), typed)


def _with_typed(records: Iterator[Record], names: list[str]) -> Iterator[list[str | bytes]]:
    for _, cells, typed in records:
        by_name = {names[place]: held for place, held in typed.items()} if typed else {}
        yield [*cells, msgspec.json.encode(by_name)]
