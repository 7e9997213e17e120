"""How records are stored: as a run of frames.

A frame is `HR`, its format's version (2 bytes), the packed and the unpacked length (8 bytes each, little-endian),
then a zstd-compressed MessagePack list.
"""

import io
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Generic, Protocol, TypeVar

import msgspec
import pyarrow as pa

from headrace.base.errors import Misconfigured
from headrace.base.versions import Format
from headrace.formats.checkpoints import checkpoint

_HEADER = struct.Struct("<2sHQQ")
_MAGIC = b"HR"
# Each record counts this much more than its size, to bound the number in a frame.
RECORD_OVERHEAD = 100

T = TypeVar("T")


class Sink(Protocol):
    def write(self, data: bytes, /) -> object: ...


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Frames(Generic[T]):
    def __init__(self, record: type[T], format: Format, zstd_level: int = 1) -> None:
        self._decoder = msgspec.msgpack.Decoder(list[record])  # type: ignore[valid-type]
        self._format = format
        self._level = zstd_level

    def pack(self, records: Sequence[T]) -> bytes:
        checkpoint()
        plain = msgspec.msgpack.encode(records)
        packed: bytes = pa.Codec("zstd", self._level).compress(plain, asbytes=True)
        return _HEADER.pack(_MAGIC, self._format.version, len(packed), len(plain)) + packed

    def unpack(self, data: bytes) -> Iterator[T]:
        return self.read(io.BytesIO(data))

    def read(self, stream: Readable) -> Iterator[T]:
        return chain.from_iterable(self.frames(stream))

    def frames(self, stream: Readable) -> Iterator[list[T]]:
        while header := stream.read(_HEADER.size):
            checkpoint()
            magic, version, packed, plain = _HEADER.unpack(header)
            if magic != _MAGIC:
                raise Misconfigured(f"{self._format.name} is damaged.")
            self._format.check(version)
            yield self._decoder.decode(pa.decompress(stream.read(packed), plain, "zstd", asbytes=True))


def grouped(records: Iterable[T], size: Callable[[T], int], frame_bytes: int = 2**20) -> Iterator[list[T]]:
    """Groups of about `frame_bytes`."""
    group: list[T] = []
    held = 0
    for record in records:
        group.append(record)
        held += size(record) + RECORD_OVERHEAD
        if held >= frame_bytes:
            yield group
            group, held = [], 0
    if group:
        yield group
