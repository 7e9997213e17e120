"""A table, whatever it was read from, and its stored copy."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import IO, Any

import pyarrow as pa

from headrace.base import versions
from headrace.base.errors import BadInput
from headrace.formats.frames import Sink
from headrace.formats.tables.columns import Columns, unknown_column

BATCH_ROWS = 4096
BATCH_BYTES = 4 * 2**20
# More than a spreadsheet can hold.
MAX_COLUMNS = 20_000
NOT_A_TABLE = "The file is not a table: CSV, TSV, JSONL, JSON, Parquet, Arrow and xlsx are read."

# JSON rows stay as their text: no column type keeps every number, and the difference between null and absent.
JSON_ROWS = pa.schema([("row", pa.large_binary())], metadata={"headrace.rows": "json"})
OWN_METADATA = b"headrace."
_VERSION_KEY = b"headrace.format"
# This metadata key names the hidden column that has the numbers and formats behind each row of a sheet.
TYPED_KEY = b"headrace.typed"
# This hidden column says why a row's file could not be read. No user's column starts with a Unicode noncharacter.
FAULTS = pa.field("\uffff fault", pa.string())
# This key of a field's metadata marks the `text` or the `media` of a folder's files, which the user still has.
FILE_CONTENT = b"headrace.content"


class CostlyRows(Iterator[pa.RecordBatch]):
    """Batches of `count` rows, any of which can be read without the others. `only` takes their numbers, from 1."""

    def __init__(self, count: int, only: Callable[[Iterable[int]], Iterator[pa.RecordBatch]]) -> None:
        self.count = count
        self.only = only
        self._all = only(range(1, count + 1))

    def __next__(self) -> pa.RecordBatch:
        return next(self._all)


@dataclass
class Table:
    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]
    # What the reader found out about the file, as JSON. The API shows it, and it is stored.
    detected: dict[str, Any]
    # The row count, for a format that states it.
    stated_rows: int | None = None
    # `warnings` and `detected` are complete only once the batches have been read.
    warnings: set[str] = field(default_factory=set)
    # How much of the input the batches so far have taken, from 0 to 1.
    share_read: Callable[[], float] = lambda: 1
    # A preview opens only a large folder's first files.
    is_whole: bool = True

    @property
    def is_json(self) -> bool:
        return b"headrace.rows" in (self.schema.metadata or {})

    @property
    def typed_column(self) -> str | None:
        return (self.schema.metadata or {}).get(TYPED_KEY, b"").decode() or None

    @property
    def hidden_columns(self) -> list[str]:
        return [name for name in (self.typed_column, FAULTS.name) if name and name in self.schema.names]

    @property
    def fields(self) -> list[pa.Field]:
        """The user's columns."""
        hidden = self.hidden_columns
        return [field for field in self.schema if field.name not in hidden]

    def positions(self, names: Iterable[str]) -> dict[str, int]:
        """The position of each column that `names` use. An unknown name is refused, since no row can have it."""
        columns = [field.name for field in self.fields]
        index = Columns(columns)
        first_at = {column: position for position, column in reversed(list(enumerate(self.schema.names)))}
        positions = {}
        for name in names:
            place = index.locate(name)
            if place is None:
                line = self.detected.get("header_line")
                hint = f" If line {line} is no header, set `header` to false, for `column_1` and so on." if line else ""
                raise unknown_column(name, columns, hint)
            column, _ = place
            positions[column] = first_at[column]
        return positions

    def first(self, rows: int | None) -> "Table":
        if rows is None:
            return self
        if isinstance(self.batches, CostlyRows):
            return replace(self, batches=CostlyRows(min(rows, self.batches.count), self.batches.only))
        return replace(self, batches=self._up_to(rows))

    def _up_to(self, left: int) -> Iterator[pa.RecordBatch]:
        for batch in self.batches:
            yield batch.slice(0, min(left, len(batch)))
            left -= len(batch)
            if left <= 0:
                return


def file_content(field: pa.Field) -> bytes | None:
    content: bytes | None = (field.metadata or {}).get(FILE_CONTENT)
    return content


def no_rows() -> BadInput:
    return BadInput("The table has no rows.", code="empty_file")


def check_width(columns: int, line: int | None = None) -> None:
    if columns > MAX_COLUMNS:
        message = f"The table has {columns:,} columns, and the limit on columns is {MAX_COLUMNS:,}."
        raise BadInput(message, code="too_many_columns", line=line)


def in_batches(rows: Iterable[Sequence[str | bytes]], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Rows of text or bytes, as Arrow batches of bounded size."""

    def batch_of(held: list[Sequence[str | bytes]]) -> pa.RecordBatch:
        columns = zip(zip(*held, strict=True), schema.types, strict=True)
        return pa.record_batch([pa.array(cells, kind) for cells, kind in columns], schema=schema)

    held: list[Sequence[str | bytes]] = []
    size = 0
    for row in rows:
        held.append(row)
        size += sum(map(len, row)) + 16 * len(row)
        if len(held) == BATCH_ROWS or size >= BATCH_BYTES:
            yield batch_of(held)
            held, size = [], 0
    if held:
        yield batch_of(held)


def json_table(rows: Iterable[bytes], detected: dict[str, object], count: int | None = None) -> Table:
    return Table(JSON_ROWS, in_batches(([row] for row in rows), JSON_ROWS), detected, count)


def arrow_file(sink: Sink) -> pa.NativeFile:
    file = SimpleNamespace(write=sink.write, closed=False)  # pyarrow asks no more of a file that it writes.
    return pa.PythonFile(file, "w")


@contextmanager
def saving(table: Table, sink: Sink) -> Iterator[pa.RecordBatchStreamWriter]:
    """A writer of the table's stored copy: an Arrow stream, with the format version in its schema."""
    metadata = table.schema.metadata or {}
    schema = table.schema.with_metadata(metadata | {_VERSION_KEY: str(versions.TABLE_COPY.version)})
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(arrow_file(sink), schema, options=options) as writer:
        yield writer


def load(source: IO[bytes], detected: dict[str, Any]) -> Table:
    reader = pa.ipc.open_stream(source, options=pa.ipc.IpcReadOptions(use_threads=False))
    versions.TABLE_COPY.check(int(reader.schema.metadata[_VERSION_KEY]))
    return Table(reader.schema, iter(reader), detected)
