"""Excel workbooks. Cells become text, as they would in a CSV export."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from headrace.base.errors import BadInput, is_disk_full
from headrace.base.settings import Settings
from headrace.jobs.tables import grid, sizes
from headrace.jobs.tables.grid import Record
from headrace.jobs.tables.sheet import SheetRow, columns_below, rows_of
from headrace.jobs.tables.spec import ReadOptions
from headrace.jobs.tables.table import BATCH_BYTES, Table
from headrace.jobs.tables.workbook import open_workbook
from headrace.jobs.text import expands_too_far, too_long

# Sheets are streamed. Every other part is read whole before the first row, even for a preview.
_MAX_PART_BYTES = 512 * 2**20
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, IndexError, TypeError, ValueError, SyntaxError, OSError)

warnings.filterwarnings("ignore", module="openpyxl")


class _Top(NamedTuple):
    """A sheet's header, and the columns that its first rows use."""

    header: SheetRow
    columns: set[int]


def read_xlsx(source: IO[bytes], names: Sequence[str], options: ReadOptions, limit: int, settings: Settings) -> Table:
    """`limit` is what its parts may expand to."""
    with _reporting_damage():
        _check_archive(source, limit)
        book = open_workbook(source, settings.scratch_dir)
        sheet, top = _choose_sheet(book, names, options)
        columns = sorted(columns_below(sheet, top.header.line, top.columns))
    detected: dict[str, Any] = {"format": "xlsx", "sheet": sheet.title}
    if empty := columns[-1] - len(columns):
        detected["empty_columns"] = empty
    header = Record(top.header.line, top.header.under(columns))
    records = _records(sheet, header.line, columns, detected, settings)
    return grid.as_table(header, records, options, detected, columns)


def _choose_sheet(book: Any, names: Sequence[str], options: ReadOptions) -> tuple[Any, _Top]:
    titles = [sheet.title for sheet in book.worksheets]
    if options.sheet is not None and options.sheet not in titles:
        raise BadInput(f"The workbook has no sheet {options.sheet!r}. It has {titles}.", param="read.sheet")
    tops: dict[str, _Top] = {}
    for sheet in book.worksheets:
        wanted = sheet.sheet_state == "visible" if options.sheet is None else sheet.title == options.sheet
        if wanted and (top := _top(sheet, names, options.header_line)):
            tops[sheet.title] = top
    if not tops:
        raise BadInput("The workbook has no rows.", code="empty_file")
    matching = [title for title, top in tops.items() if grid.has_names(list(top.header.cells.values()), names)]
    if len(matching) > 1:
        raise BadInput(f"The sheets {matching} all have the prompt's columns. Set `sheet`.", code="ambiguous_sheet")
    title = next(iter(matching or tops))
    return book[title], tops[title]


def _top(sheet: Any, names: Sequence[str], header_line: int | None) -> _Top | None:
    sample: dict[int, SheetRow] = {}
    size = 0
    for row in rows_of(sheet):
        if row.line >= (header_line or 0):
            sample[row.line] = row
            size += row.size()
        if len(sample) == grid.SAMPLE_RECORDS or size >= BATCH_BYTES:
            break
    # The first column stays first even if it is empty, since a header need not name that one.
    used = sorted({1}.union(*(row.cells for row in sample.values())))
    header = grid.find_header([Record(row.line, row.under(used)) for row in sample.values()], names, header_line)
    if header is None:
        return None
    columns = {column for row in sample.values() if row.line >= header.line for column in row.cells}
    return _Top(sample[header.line], columns)


def _check_archive(source: IO[bytes], limit: int) -> None:
    parts = {part.filename: part.file_size for part in zipfile.ZipFile(source).infolist()}
    if not any(name.startswith("xl/") and name.endswith(".xml") for name in parts):
        raise BadInput("The file is a zip archive, and not an xlsx workbook. Send the table inside it.")
    if sum(parts.values()) > limit:
        raise expands_too_far(limit)
    if any(size > _MAX_PART_BYTES for name, size in parts.items() if "/worksheets/" not in name):
        message = f"The workbook holds more than {_MAX_PART_BYTES:,} bytes of text, the limit on a workbook's text."
        raise BadInput(f"{message} Save it as CSV.")


def _records(
    sheet: Any, header_line: int, columns: list[int], detected: dict[str, Any], settings: Settings
) -> Iterator[Record]:
    known = set(columns)
    last_line, total = header_line, 0
    with _reporting_damage():
        for row in rows_of(sheet):
            if row.line <= header_line:
                continue
            if not known.issuperset(row.cells):
                raise ValueError(f"row {row.line} has a cell whose address cannot be read")
            size = row.size()
            if size > settings.max_line_bytes:
                raise too_long(f"Row {row.line}", settings.max_line_bytes, row.line)
            total += size
            sizes.check_total(total, settings)
            if row.line > last_line + 1:
                detected["empty_rows"] = detected.get("empty_rows", 0) + row.line - last_line - 1
            last_line = row.line
            yield Record(row.line, row.under(columns))


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if is_disk_full(error):
            raise
        raise BadInput(f"The xlsx file is damaged or cut short: {error}") from None
