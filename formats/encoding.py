"""Reads text in any usual encoding as UTF-8, in one pass."""

import codecs
import io
from collections.abc import Iterator
from itertools import chain
from typing import Any

from headrace.base.errors import BadInput
from headrace.formats.checkpoints import checkpoint
from headrace.formats.frames import Readable

_CHUNK = 2**20
_SHORTLIST = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "mac-roman", "cp850", "koi8-r"),
    *("cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
# English with a few signs, such as £, fits many code pages alike. Excel writes this one.
_LEADS = {"cp1252": 0.02}
_ASCII = bytes(range(128))


def _detect(data: bytes) -> str:
    import chardet

    guesses = chardet.detect_all(data, ignore_threshold=True, include_encodings=_SHORTLIST, compat_names=False)
    best = max(guesses, key=lambda guess: guess["confidence"] + _LEADS.get(guess["encoding"] or "", 0))
    return best["encoding"] or "utf-8"


def _mostly_utf8(data: bytes) -> bool:
    """A stray byte costs its own line. To chardet, it would rule out UTF-8 for every line."""
    text = data.decode(errors="ignore")
    return len(data) - len(text.encode()) <= len(text) - len(text.encode("ascii", "ignore"))


class Utf8Stream(io.RawIOBase):
    """ASCII is the same in every code page, so the choice waits for the first byte that is not ASCII."""

    def __init__(self, source: Readable, encoding: str | None = None) -> None:
        self.encoding = "utf-8"
        self.is_guess = False
        self._lines = 0
        self._chunks = self._as_utf8(iter(lambda: source.read(_CHUNK), b""), encoding)
        self._ready = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._ready:
            checkpoint()
            chunk = next(filter(None, self._chunks), b"")
            # Removing a byte is many times quicker than counting it.
            self._lines += len(chunk) - len(chunk.replace(b"\n", b""))
            self._ready = memoryview(chunk)
        size = min(len(buffer), len(self._ready))
        buffer[:size] = self._ready[:size]
        self._ready = self._ready[size:]
        return size

    def _as_utf8(self, chunks: Iterator[bytes], given: str | None) -> Iterator[bytes]:
        head = next(chunks, b"")
        if head.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            given = None
        wide = b"\0" in head[:4096]
        while head and head.isascii() and not given and not wide:
            yield head
            head = next(chunks, b"")
        # The first such byte may be the chunk's last.
        head += next(chunks, b"")
        if not given and (wide or not _mostly_utf8(head)):
            # chardet reads only the start of what it is given.
            telling = 0 if wide else len(head) - len(head.lstrip(_ASCII))
            given = _detect(head[max(telling - 100, 0) :])
            self.is_guess = not given.startswith("utf")
        self.encoding = codecs.lookup(given or "utf-8").name.removesuffix("-sig")
        chunks = chain([head.removeprefix(codecs.BOM_UTF8)], chunks)
        # UTF-8 passes unchecked, so that a bad byte is reported with its own line.
        yield from chunks if self.encoding == "utf-8" else self._recoded(chunks)

    def _recoded(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from codecs.iterencode(codecs.iterdecode(chunks, self.encoding), "utf-8")
        except UnicodeError as error:
            before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            line = self._lines + before.count(b"\n") + 1
            message = f"Line {line} is not {self.encoding}. Save the file as UTF-8, or for a table set `encoding`."
            raise BadInput(message, code="invalid_encoding", line=line) from None
