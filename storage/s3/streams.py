"""Objects as files, for reading and writing in flat memory."""

import io
import math
import tempfile
from bisect import bisect_right
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate
from typing import IO, NamedTuple, Protocol, Self

from headrace.base.errors import HeadraceError, NotFound, TooLarge, Unavailable
from headrace.base.settings import GIB, MIB
from headrace.formats.source import RawReader
from headrace.storage.s3.objects import ObjectStore, PartsRefused, Reply

_PART_BYTES = 8 * MIB
_MOST_PART_BYTES = 5 * GIB
_MOST_PARTS = 10_000
# R2 needs parts of one size, so the first parts are equal, up to at least 60 GiB. Later parts grow, to pass 7 TiB.
_EQUAL_PARTS = 7680
_PARTS_TO_DOUBLE = 100
_LEAST_READ = 256 * 2**10
_MOST_READ = 4 * MIB


class Piece(NamedTuple):
    key: str
    size: int
    etag: str | None = None


class Ranges(Protocol):
    def read(self, key: str, start: int, length: int, etag: str | None = None) -> bytes: ...


class _Reader(RawReader):
    def __init__(self, store: Ranges, pieces: Sequence[Piece]) -> None:
        self._store = store
        self._pieces = pieces
        self._starts = [0, *accumulate(piece.size for piece in pieces)]
        self._at = 0
        self._block = b""
        self._block_start = 0
        self._fetcher = ThreadPoolExecutor(1, "read-ahead")
        self._next_block: Future[bytes] | None = None

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + (0, self._at, self._starts[-1])[whence]
        if target < 0:
            raise OSError("seek before the start")
        self._at = target
        return target

    def _read(self, size: int) -> bytes | memoryview:
        if self._at >= self._starts[-1]:
            return b""
        if not 0 <= self._at - self._block_start < len(self._block):
            self._load(size)
        offset = self._at - self._block_start
        data = memoryview(self._block)[offset : offset + size]
        self._at += len(data)
        return data

    def _load(self, wanted: int) -> None:
        """Blocks double while the reads stay in order. At full size, the next block is fetched on another thread."""
        in_order = self._at == self._block_start + len(self._block)
        length = max(wanted, 2 * len(self._block) if in_order else 0, _LEAST_READ)
        prefetched, self._next_block = self._next_block, None
        self._block = prefetched.result() if prefetched and in_order else self._fetch(self._at, length)
        self._block_start = self._at
        end = self._at + len(self._block)
        if in_order and length >= _MOST_READ and end < self._starts[-1]:
            self._next_block = self._fetcher.submit(self._fetch, end, length)

    def _fetch(self, start: int, length: int) -> bytes:
        index = bisect_right(self._starts, start) - 1
        piece, within = self._pieces[index], start - self._starts[index]
        return self._store.read(piece.key, within, min(length, _MOST_READ, piece.size - within), piece.etag)


def open_pieces(store: Ranges, pieces: Sequence[Piece]) -> IO[bytes]:
    """Several objects, end to end, as one seekable file."""
    return io.BufferedReader(_Reader(store, pieces))


def open_object(store: ObjectStore, key: str) -> IO[bytes]:
    return open_pieces(store, [Piece(key, store.head(key)["ContentLength"])])


def part_bytes(index: int, expected_bytes: int) -> int:
    """The size of an object's part, counting from 0. Parts are equal unless the object is larger than expected."""
    first = max(_PART_BYTES, math.ceil(expected_bytes / _EQUAL_PARTS))
    doublings = max(0, 1 + (index - _EQUAL_PARTS) // _PARTS_TO_DOUBLE)
    return min(first << doublings, _MOST_PART_BYTES)


def _new_buffer() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(2 * _PART_BYTES)


class ObjectWriter:
    """Writes one object, which exists only if the `with` block ends well.

    A part is sent on another thread while the next one fills, so its failure is raised by a later call.
    `expected_bytes` is the most that the object is thought to hold. Large parts wait on disk.
    """

    closed = False

    def __init__(self, store: ObjectStore, key: str, expected_bytes: int = 0) -> None:
        self.bucket = store.bucket if store.is_users else None
        self.key = key
        self.size = 0
        self._store = store
        self._expected_bytes = expected_bytes
        self._upload: str | None = None
        self._started_parts = 0
        self._parts: list[dict[str, object]] = []
        # One buffer fills while the other is sent. Both are reused, since fresh memory is slow.
        self._buffer, self._sent_buffer = _new_buffer(), _new_buffer()
        self._sender = ThreadPoolExecutor(1, "send")
        self._sending: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            if error is None:
                self._commit()
        finally:
            self._sender.shutdown()
            self._buffer.close()
            self._sent_buffer.close()
            if self._upload is not None:
                with suppress(HeadraceError):  # The sweep aborts the upload if this fails.
                    self._call_on_upload("abort_multipart_upload")

    def write(self, data: bytes) -> int:
        rest = memoryview(data)
        while len(rest) >= (room := self._room()):
            self._buffer.write(rest[:room])
            rest = rest[room:]
            self._start_part()
        self._buffer.write(rest)
        self.size += len(data)
        return len(data)

    def _room(self) -> int:
        return part_bytes(self._started_parts, self._expected_bytes) - self._buffer.tell()

    def _start_part(self) -> None:
        if self._started_parts == _MOST_PARTS:
            raise TooLarge(f"{self.key} needs more than {_MOST_PARTS:,} parts, S3's limit.", code="object_too_large")
        self._wait_for_part()
        if self._upload is None:
            self._upload = self._store.begin_upload(self.key)
        self._sending = self._sender.submit(self._send_part, self._buffer)
        self._started_parts += 1
        self._buffer, self._sent_buffer = self._sent_buffer, self._buffer
        self._buffer.seek(0)

    def _wait_for_part(self) -> None:
        if self._sending:
            self._sending.result()

    def _send_part(self, part: IO[bytes]) -> None:
        number = len(self._parts) + 1
        part.truncate()
        part.seek(0)
        reply = self._call_on_upload("upload_part", PartNumber=number, Body=part)
        self._parts.append({"PartNumber": number, "ETag": reply["ETag"]})

    def _call_on_upload(self, operation: str, **arguments: object) -> Reply:
        try:
            return self._store.call(operation, Key=self.key, UploadId=self._upload, **arguments)
        except NotFound as error:
            raise Unavailable(f"S3 no longer has the upload of {self.key}.") from error

    def _commit(self) -> None:
        if self.size < _PART_BYTES:
            self._buffer.seek(0)
            self._store.put(self.key, self._buffer.read())
            return
        if self._buffer.tell():
            self._start_part()
        self._wait_for_part()
        try:
            self._call_on_upload("complete_multipart_upload", MultipartUpload={"Parts": self._parts})
        except Unavailable as error:
            # The first try may have worked, with only its reply lost.
            if not any(item.key == self.key and item.size == self.size for item in self._store.under(self.key)):
                if isinstance(error, PartsRefused):
                    self._check_parts_were_equal()
                raise
        self._upload = None

    def _check_parts_were_equal(self) -> None:
        """A store that refuses unequal parts would do so again, so its refusal is not an outage to wait out."""
        limit = _EQUAL_PARTS * part_bytes(0, self._expected_bytes)
        if self.size > limit:
            message = (
                f"This S3 needs parts of equal size, which limits {self.key} to {limit:,} bytes, and it has "
                f"{self.size:,}. Split the job, or send the file in parts or with a Content-Length."
            )
            raise TooLarge(message, code="object_too_large")
