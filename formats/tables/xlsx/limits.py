"""What a workbook cannot hold."""

from collections.abc import Iterator

import pyarrow as pa

from headrace.base.errors import PastXlsxLimit
from headrace.formats import jsontext
from headrace.formats.tables import cells
from headrace.formats.tables.table import Table, file_content

SHEET_ROWS = 2**20
# One of a sheet's rows is the header.
MAX_ROWS = SHEET_ROWS - 1
_MAX_COLUMNS = 2**14
_MAX_CHARACTERS = 2**15 - 1
_CUT = "… [The rest does not fit in a cell.]"


def check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise _past(f"The table has more than {MAX_ROWS:,} rows")


def check_columns(columns: int) -> None:
    if columns > _MAX_COLUMNS:
        raise _past(f"The result has {columns:,} columns, more than {_MAX_COLUMNS:,}")


def _is_too_long(text: str) -> bool:
    # Excel counts in UTF-16.
    return len(text) * 2 > _MAX_CHARACTERS and len(text.encode("utf-16-le", "replace")) // 2 > _MAX_CHARACTERS


def cut_to_fit(text: str) -> str:
    """For a document's text, which its own file has whole."""
    if not _is_too_long(text):
        return text
    room = _MAX_CHARACTERS - len(_CUT)
    return text[:room].encode("utf-16-le")[: 2 * room].decode("utf-16-le", "ignore") + _CUT


def check_cell(text: str, row: int, column: str) -> None:
    if _is_too_long(text):
        raise _past(f"Row {row:,} has more than {_MAX_CHARACTERS:,} characters in the column {column!r:.100}")


def checked_batches(table: Table, *, in_parts: bool) -> Iterator[pa.RecordBatch]:
    """The table's batches. Raises at the first that would not fit in a workbook."""
    check_columns(len(table.fields))
    done = 0
    for batch in table.batches:
        if not in_parts:
            check_rows(done + len(batch))
        for number, name, value in _cells(table, batch):
            check_cell(cells.as_text(value), done + number, name)
        done += len(batch)
        yield batch


def _cells(table: Table, batch: pa.RecordBatch) -> Iterator[tuple[int, str, object]]:
    if table.is_json:
        for number, row in enumerate(batch.column(0).to_pylist(), 1):
            if len(row) > _MAX_CHARACTERS:
                yield from ((number, name, value) for name, value in jsontext.parse(row).items())
        return
    hidden = table.hidden_columns
    for column, field in zip(batch.columns, table.schema, strict=True):
        if field.name not in hidden and not file_content(field):
            yield from ((number, field.name, value) for number, value in enumerate(cells.values_of(column, field), 1))


def _past(what: str) -> PastXlsxLimit:
    return PastXlsxLimit(f"{what}, which is Excel's limit. Choose Parquet, JSONL or CSV for the results.")
