"""Opens a user's text file, compressed or not, and splits it into lines within the limits."""

import gzip
import io
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from headrace.base.errors import BadInput
from headrace.base.settings import MIB, Settings
from headrace.formats.encoding import Utf8Stream
from headrace.formats.source import RawReader, reporting_damage

_BUFFER = MIB
_CHUNK = 256 * 2**10
_LEAST_SIP = 64
_SIPS = 256
# A small file may expand by any factor: repetitive rows are ordinary.
_FREE_EXPANSION = 256 * MIB


def expansion_limit(size: int, settings: Settings) -> int:
    return min(settings.max_file_bytes, max(_FREE_EXPANSION, size * settings.max_expansion))


def expands_too_far(limit: int) -> BadInput:
    return BadInput(
        f"The file expands to more than {limit:,} bytes, the limit for its size (max_expansion and "
        "max_file_bytes). Send it uncompressed, or in pieces.",
        code="too_large",
    )


def too_long(what: str, limit: int, line: int | None = None, hint: str = "") -> BadInput:
    message = f"{what} is longer than {limit:,} bytes, the limit (max_line_bytes). {hint}"
    return BadInput(message.strip(), code="line_too_long", line=line)


def utf8_size(text: str) -> int:
    """A lone surrogate counts as the one byte that it stands for."""
    return len(text) if text.isascii() else len(text.encode("utf-8", "replace"))


class _Sips(RawReader):
    """Keeps each read small beside all the earlier ones, so that a decompressor is never far ahead of its output."""

    def __init__(self, source: IO[bytes]) -> None:
        self._source = source
        self._given = 0

    def _read(self, size: int) -> bytes:
        data = self._source.read(min(size, _LEAST_SIP + self._given // _SIPS))
        self._given += len(data)
        return data


class _Decompressed:
    def __init__(self, source: IO[bytes], compression: str, limit: int) -> None:
        self._compression = compression
        self._limit = self._left = limit
        sips = _Sips(source)
        self._stream = gzip.GzipFile(fileobj=sips) if compression == "gzip" else pa.CompressedInputStream(sips, "zstd")

    def read(self, size: int) -> bytes:
        with reporting_damage(self._compression, (OSError, EOFError, zlib.error)):
            data: bytes = self._stream.read(size)
        self._left -= len(data)
        if self._left < 0:
            raise expands_too_far(self._limit)
        return data


def _compression(magic: bytes) -> str | None:
    if magic[:2] == b"\x1f\x8b":
        return "gzip"
    if magic == b"\x28\xb5\x2f\xfd" or magic[1:] == b"\x2a\x4d\x18":  # A frame, or a skippable frame.
        return "zstd"
    return None


def _stripped(line: bytes) -> bytes:
    line = line.strip(b" \t\r\n\x1a")
    if line.isascii() or BOM_UTF8 not in (line[:3], line[-3:]):
        return line
    # Files joined with `cat` keep their BOMs.
    return line.decode("utf-8", "surrogateescape").strip(" \t\r\n\ufeff\x1a").encode("utf-8", "surrogateescape")


class Text:
    """A seekable binary file, read as UTF-8. Passing `size` saves a seek to the end.

    `taken` counts the bytes of UTF-8 that have been used. A caller that reads `stream` itself keeps it up to date.
    """

    def __init__(
        self, source: IO[bytes], settings: Settings, encoding: str | None = None, size: int | None = None
    ) -> None:
        size = size or source.seek(0, io.SEEK_END)
        source.seek(0)
        magic = source.read(4)
        source.seek(0)
        self._source, self._size = source, size
        self.taken = 0
        self.compression = _compression(magic)
        limit = expansion_limit(size, settings)
        plain = _Decompressed(source, self.compression, limit) if self.compression else source
        self._utf8 = Utf8Stream(plain, encoding)
        self.max_line_bytes = settings.max_line_bytes
        self.stream = io.BufferedReader(self._utf8, _BUFFER)
        self.head = self.stream.peek(_BUFFER)

    @property
    def encoding(self) -> str:
        return self._utf8.encoding

    @property
    def is_plain_utf8(self) -> bool:
        return self.encoding == "utf-8" and not self._utf8.has_bom

    def share_taken(self) -> float:
        """From 0 to 1. The file's own position is ahead of this, by all that waits in buffers."""
        return self.taken / self._utf8.bytes_made * self._source.tell() / self._size if self.taken else 0

    def warnings(self, remedy: str) -> list[str]:
        """The warnings for the text that has been read so far."""
        return list(filter(None, [self._utf8.guess_warning(remedy)]))

    def lines(self) -> Iterator[str]:
        """Lines with their ends: LF, CRLF or CR. A byte that is not UTF-8 comes as a lone surrogate."""
        reader = io.TextIOWrapper(self.stream, "utf-8", "surrogateescape", newline="")
        number = 0
        while line := reader.readline(self.max_line_bytes + 1):
            number += 1
            size = utf8_size(line)
            self.taken += size
            if size > self.max_line_bytes:
                raise too_long(f"Line {number}", self.max_line_bytes, number)
            yield line

    def json_lines(self) -> Iterator[tuple[int, bytes]]:
        """Each line that is not blank, with its number."""
        number = 0
        for lines in self._byte_lines():
            for line in lines:
                number += 1
                self.taken += len(line)
                if len(line) > self.max_line_bytes:
                    raise too_long(f"Line {number}", self.max_line_bytes, number)
                if stripped := _stripped(line):
                    yield number, stripped

    def _byte_lines(self) -> Iterator[list[bytes]]:
        """Undecoded lines, a chunk at a time. A line that is too long may be cut just past the limit."""
        while data := self.stream.read(_CHUNK):
            # `readlines` is far quicker than `splitlines`, but knows only LF.
            lines = data.splitlines(keepends=True) if b"\r" in data else io.BytesIO(data).readlines()
            lines[-1] = self._completed(lines[-1])
            yield lines

    def _completed(self, start: bytes) -> bytes:
        """The line that a chunk ends in, read on to its end, or to just past the limit."""
        pieces, size = [start], len(start)
        while size <= self.max_line_bytes and not pieces[-1].endswith((b"\n", b"\r")):
            ahead = self.stream.peek()
            if not ahead:
                break
            ends = [at + 1 for at in (ahead.find(b"\n"), ahead.find(b"\r")) if at >= 0]
            pieces.append(self.stream.read(min(ends, default=len(ahead))))
            size += len(pieces[-1])
        if pieces[-1].endswith(b"\r") and self.stream.peek().startswith(b"\n"):
            pieces.append(self.stream.read(1))
        return b"".join(pieces)
