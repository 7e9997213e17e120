"""Arrow's own files, as `save_to_disk` of Hugging Face's `datasets` and Feather write them."""

import io
import re
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa

from headrace.base.errors import BadInput
from headrace.base.settings import MIB, Settings
from headrace.jobs.tables import sizes
from headrace.jobs.tables.metadata import described
from headrace.jobs.tables.table import BATCH_ROWS, Table, check_width

FILE_MAGIC = b"ARROW1\0\0"
STREAM_MAGIC = b"\xff\xff\xff\xff"

# A record batch can only be read whole.
_MAX_BATCH_BYTES = 256 * MIB
# A compressed buffer is its length, which is below 2**40 if it can be allocated, and an LZ4 or zstd frame.
_FRAME = re.compile(rb"\0\0\0(?:\x04\x22\x4d\x18|\x28\xb5\x2f\xfd)")
_DAMAGE = (pa.ArrowException, OSError, UnicodeDecodeError)


def read_arrow(source: IO[bytes], is_stream: bool, settings: Settings) -> Table:
    file, options = pa.PythonFile(_Bounded(source), "r"), pa.ipc.IpcReadOptions(use_threads=False)
    try:
        if is_stream:
            reader = pa.ipc.open_stream(file, options=options)
            stored, rows = iter(reader), None
        else:
            reader = pa.ipc.open_file(file, options=options)
            stored, rows = map(reader.get_batch, range(reader.num_record_batches)), reader.count_rows()
    except _DAMAGE as error:
        raise _damaged(error) from None
    check_width(len(reader.schema))
    return described(Table(reader.schema, sizes.bounded(_batches(stored), settings), {"format": "arrow"}, rows))


def _batches(stored: Iterator[Any]) -> Iterator[Any]:
    try:
        for batch in stored:
            batch.validate(full=True)
            for start in range(0, len(batch), BATCH_ROWS):
                yield batch.slice(start, BATCH_ROWS).replace_schema_metadata()
    except _DAMAGE as error:
        raise _damaged(error) from None


class _Bounded(io.RawIOBase):
    """pyarrow reads a batch in one call, and has no limit on what that may hold."""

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


def _damaged(error: Exception) -> BadInput:
    return BadInput(f"The Arrow file is damaged or cut short: {error}")
