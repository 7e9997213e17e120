"""Walks a JSON text of any size, and gives each value as the text that was written."""

import json
import re
from collections.abc import Iterator
from typing import IO

from headrace.base.errors import BadInput
from headrace.formats import jsontext
from headrace.formats.text import too_long, utf8_size

_CHUNK = 2**20
_SPACE = re.compile(r"[ \t\r\n]*")
_LINE_BREAK = re.compile(rb"[\r\n][ \t\r\n]*")
_CAUSES = {
    ("```", "~~~"): "it is a Markdown code fence. Keep only the lines inside the fence",
    ("#", "//", "/*"): "it has a comment, and JSON has none. Remove the comments",
}


def not_json(line: int, reason: str, text: str | bytes = "") -> BadInput:
    """`text` starts where the fault is. It may show a plainer cause than the parser's."""
    start = text[:80] if isinstance(text, str) else text[:80].decode("ascii", "replace")
    reason = next((cause for marks, cause in _CAUSES.items() if start.lstrip().startswith(marks)), reason)
    return BadInput(f"Line {line} is not valid JSON: {reason}.", code="invalid_json_line", line=line)


class Scanner:
    """`source` must decode with `surrogateescape`. A value longer than `most_bytes` is refused."""

    def __init__(self, source: IO[str], most_bytes: int) -> None:
        self.line = 1
        self.bytes_passed = 0
        self._source = source
        self._most_bytes = most_bytes
        self._decoder = json.JSONDecoder()
        self._buffer = ""
        self._at = 0

    def _fill(self) -> bool:
        rest = self._buffer[self._at :]
        if len(rest) > self._most_bytes:
            raise too_long(f"Line {self.line}", self._most_bytes, self.line)
        # Doubling keeps the decoder's attempts few, and no row needs more than the limit.
        more = self._source.read(max(_CHUNK, min(len(rest), self._most_bytes - len(rest))))
        self._buffer, self._at = rest + more, 0
        return bool(more)

    def _advance(self, count: int) -> str:
        passed = self._buffer[self._at : self._at + count]
        self._at += count
        self.bytes_passed += utf8_size(passed)
        self.line += passed.count("\n")
        return passed

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            space = _SPACE.match(self._buffer, self._at)
            self._advance(space.end() - self._at if space else 0)
            if self._at < len(self._buffer) or not self._fill():
                return self._buffer[self._at : self._at + 1]

    def value(self) -> bytes:
        while True:
            try:
                _, end = self._decoder.raw_decode(self._buffer, self._at)
            except RecursionError:
                raise not_json(self.line, f"it nests deeper than {jsontext.MAX_DEPTH} levels") from None
            except json.JSONDecodeError as error:
                line = self.line + self._buffer.count("\n", self._at, error.pos)
                rest = self._buffer[error.pos : error.pos + 80]
                is_cut_off = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 20
                if not (is_cut_off and self._fill()):
                    raise not_json(line, error.msg.removesuffix(" at"), rest) from None
            except ValueError as error:
                raise not_json(self.line, str(error)) from None
            else:
                length = end - self._at
                # A number that reaches the buffer's end may go on.
                if end < len(self._buffer) or not self._fill():
                    return self._take(length)

    def _take(self, length: int) -> bytes:
        line = self.line
        row = self._advance(length).encode("utf-8", "surrogateescape")
        if len(row) > self._most_bytes:
            raise too_long(f"Line {line}", self._most_bytes, line)
        # Testing for a line break is far quicker than running the pattern.
        return _LINE_BREAK.sub(b"", row) if b"\n" in row or b"\r" in row else row

    def items(self) -> Iterator[int]:
        """At an array: each item's index, with the scanner at that item, which the caller must read."""
        return self._entries("]", "the array needs a comma or its closing bracket here")

    def members(self) -> Iterator[str]:
        """At an object: each key, with the scanner at its value, which the caller must read."""
        for _ in self._entries("}", "the object needs a comma or its closing brace here"):
            key = self.value() if self.peek() == '"' else None
            if key is None or self.peek() != ":":
                raise not_json(self.line, "the object needs a quoted key and a colon here", self._buffer[self._at :])
            self._advance(1)
            self.peek()
            yield json.loads(key.decode("utf-8", "replace"))

    def _entries(self, closer: str, fault: str) -> Iterator[int]:
        self._advance(1)
        index = 0
        while self.peek() != closer:
            yield index
            index += 1
            if self.peek() == ",":
                self._advance(1)
            elif self.peek() != closer:
                raise not_json(self.line, fault, self._buffer[self._at :])
        self._advance(1)

    def finish(self, last: str) -> None:
        """Raise unless the text ends here."""
        if self.peek():
            raise not_json(self.line, f"there is more text after the {last}", self._buffer[self._at :])
