"""Arrow's own files, as `save_to_disk` of Hugging Face's `datasets` and Feather write them."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import pyarrow as pa

from headrace.base.errors import BadInput
from headrace.base.settings import MIB, Settings
from headrace.formats.source import reporting_damage
from headrace.formats.tables import sizes
from headrace.formats.tables.metadata import with_valid_metadata
from headrace.formats.tables.table import BATCH_ROWS, Table, check_width

FILE_MAGIC = b"ARROW1\0\0"
STREAM_MAGIC = b"\xff\xff\xff\xff"

# A record batch can only be read whole.
_MAX_BATCH_BYTES = 256 * MIB
# A compressed buffer is its 8-byte length and then an LZ4 or zstd frame. A real length ends in three zero bytes.
_FRAME = re.compile(rb"\0\0\0(?:\x04\x22\x4d\x18|\x28\xb5\x2f\xfd)")
_UNSTORABLE_TYPES = (
    *(pa.types.is_union, pa.types.is_run_end_encoded, pa.types.is_interval),
    *(pa.types.is_list_view, pa.types.is_large_list_view),
)
_DAMAGE = (pa.ArrowException, OSError, UnicodeDecodeError)
_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


def read_file(source: IO[bytes], settings: Settings) -> Table:
    with reporting_damage("Arrow", _DAMAGE):
        reader = pa.ipc.open_file(pa.PythonFile(_Bounded(source), "r"), options=_ONE_THREAD)
        stored = map(reader.get_batch, range(reader.num_record_batches))
        return _table(reader.schema, stored, reader.count_rows(), settings)


def read_stream(source: IO[bytes], size: int, settings: Settings) -> Table:
    """A stream does not state its rows, and one record batch may hold far more of them than have been given out."""
    rows_stored = rows_given = 0

    def stored() -> Iterator[pa.RecordBatch]:
        nonlocal rows_stored
        for batch in reader:
            rows_stored += len(batch)
            yield batch

    def given() -> Iterator[pa.RecordBatch]:
        nonlocal rows_given
        for batch in table.batches:
            rows_given += len(batch)
            yield batch

    with reporting_damage("Arrow", _DAMAGE):
        reader = pa.ipc.open_stream(pa.PythonFile(_Bounded(source), "r"), options=_ONE_THREAD)
        table = _table(reader.schema, stored(), None, settings)
    return replace(table, batches=given(), share_read=lambda: rows_given / max(rows_stored, 1) * source.tell() / size)


def _table(stored_schema: pa.Schema, stored: Iterator[pa.RecordBatch], rows: int | None, settings: Settings) -> Table:
    check_width(len(stored_schema))
    schema = pa.schema(map(_as_in_parquet, stored_schema), stored_schema.metadata)
    batches = sizes.bounded(_batches(stored, schema.remove_metadata()), settings)
    return with_valid_metadata(Table(schema, batches, {"format": "arrow"}, rows))


def _as_in_parquet(field: pa.Field) -> pa.Field:
    """The field as a Parquet result can hold it. Parquet has dictionaries only of text, and enforces not-null."""
    kind = _with_text_dictionaries(field.type)
    if not _is_storable(kind):
        raise BadInput(f"The column {field.name!r} has the type {kind}, which is not read. Cast it, or leave it out.")
    return field.with_type(kind).with_nullable(True)


def _with_text_dictionaries(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        return pa.dictionary(kind.index_type, pa.large_string(), kind.ordered)
    if pa.types.is_dictionary(kind) and pa.types.is_primitive(kind.value_type):
        return kind.value_type
    if pa.types.is_large_list(kind):
        return pa.large_list(kind.value_field.with_type(_with_text_dictionaries(kind.value_type)))
    if pa.types.is_struct(kind):
        return pa.struct(field.with_type(_with_text_dictionaries(field.type)) for field in kind)
    return kind


def _is_storable(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return kind.value_type in (pa.string(), pa.large_string())
    if any(is_type(kind) for is_type in _UNSTORABLE_TYPES) or kind == pa.struct([]):
        return False
    return all(_is_storable(kind.field(n).type) for n in range(kind.num_fields))


def _batches(stored: Iterator[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    with reporting_damage("Arrow", _DAMAGE):
        for batch in stored:
            batch.validate(full=True)
            for start in range(0, len(batch), BATCH_ROWS):
                yield batch.slice(start, BATCH_ROWS).cast(schema)


class _Bounded(io.RawIOBase):
    """Limits a batch's stored and decompressed size. pyarrow reads a batch in one call, and has no limit."""

    def __init__(self, source: IO[bytes]) -> None:
        self._source = source

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._source.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        _check_batch(size)
        data = self._source.read(size)
        ends = (frame.start() + 3 for frame in _FRAME.finditer(data))
        _check_batch(sum(int.from_bytes(data[end - 8 : end], "little") for end in ends if end % 8 == 0))
        return data


def _check_batch(size: int) -> None:
    if size > _MAX_BATCH_BYTES:
        message = f"The Arrow file has a record batch of more than {_MAX_BATCH_BYTES:,} bytes, the limit on one."
        raise BadInput(f"{message} Save it as Parquet.", code="too_large")
