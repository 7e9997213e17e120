"""Reads text in any usual encoding as UTF-8, in one pass."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain

from headrace.base.errors import BadInput
from headrace.formats.checkpoints import checkpoint
from headrace.formats.frames import Readable
from headrace.formats.source import RawReader

_CHUNK = 2**20
# chardet's narrowest era would add cp1250, cp1257, cp874 and Big5, which it often picks for cp1252 with few accents.
_CANDIDATES = (
    *("ascii", "utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "koi8-r"),
    *("cp932", "euc-jp", "gb18030", "cp949"),
)
# chardet scores no more than this. With a longer sample, a later stray byte would rule out UTF-8 for the whole file.
_SAMPLE_BYTES = 16 * 2**10
# The sample starts this far before the first byte that is not ASCII, since the words before it tell the language.
_CONTEXT_BYTES = 2**10
_ASCII = bytes(range(128))


def _words(text: bytes) -> bytes:
    """The words around the first byte that is not ASCII. Numbers and ids say nothing of the language, and mislead."""
    start = max(len(text) - len(text.lstrip(_ASCII)) - _CONTEXT_BYTES, 0)
    words = re.findall(rb"[^\s,;]+[\s,;]?", text[start : start + _SAMPLE_BYTES])
    return b"".join(word for word in words if not (word.isascii() and re.search(rb"\d", word)))


def _detect(sample: bytes) -> str:
    import chardet

    result = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_CANDIDATES, compat_names=False)
    found = result["encoding"]
    return "utf-8" if found is None or found == "ascii" else found


class Utf8Stream(RawReader):
    """A binary file, recoded to UTF-8. A BOM overrides the `encoding` that is given."""

    def __init__(self, source: Readable, encoding: str | None = None) -> None:
        self.encoding = "utf-8"
        self.is_guess = self.has_bom = False
        self.bytes_made = 0
        self._lines = 0
        self._chunks = self._as_utf8(iter(lambda: source.read(_CHUNK), b""), encoding)
        self._ready = memoryview(b"")

    def guess_warning(self, remedy: str) -> str | None:
        """For the text that has been read so far."""
        if not self.is_guess:
            return None
        return f"The text is not UTF-8, and its encoding is a guess: {self.encoding}. If it reads wrongly, {remedy}."

    def _read(self, size: int) -> memoryview:
        if not self._ready:
            checkpoint()
            chunk = next(filter(None, self._chunks), b"")
            # Removing a byte is many times quicker than counting it.
            self._lines += len(chunk) - len(chunk.replace(b"\n", b""))
            self.bytes_made += len(chunk)
            self._ready = memoryview(chunk)
        data, self._ready = self._ready[:size], self._ready[size:]
        return data

    def _as_utf8(self, chunks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
        head = next(chunks, b"")
        if head.startswith(codecs.BOM_UTF8):
            encoding, self.has_bom = "utf-8", True
        elif not encoding or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            # ASCII reads the same in every code page, so detection waits for another byte. UTF-16 has NULs.
            has_nul = b"\0" in head[:4096]
            while head.isascii() and not has_nul:
                yield head
                head = next(chunks, b"")
                if not head:
                    return
            head += next(chunks, b"")  # The sample may cross the chunk's end.
            encoding = _detect(head if has_nul else _words(head))
            self.is_guess = not encoding.startswith("utf")
        self.encoding = codecs.lookup(encoding).name.removesuffix("-sig")
        chunks = chain([head.removeprefix(codecs.BOM_UTF8)], chunks)
        # UTF-8 passes unchecked, so that the reader of lines can report a bad byte with its own line.
        yield from chunks if self.encoding == "utf-8" else self._recoded(chunks)

    def _recoded(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from codecs.iterencode(codecs.iterdecode(chunks, self.encoding), "utf-8")
        except UnicodeError as error:
            before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            line = self._lines + before.count(b"\n") + 1
            message = f"Line {line} is not {self.encoding}. Save the file as UTF-8, or for a table set `encoding`."
            raise BadInput(message, code="invalid_encoding", line=line) from None
