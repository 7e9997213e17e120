"""JSON Lines, a JSON array, or objects one after another. Rows are kept as their own text."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from headrace.base.errors import BadInput
from headrace.base.settings import Settings
from headrace.formats import jsontext
from headrace.formats.jsonscanner import Scanner, not_json
from headrace.formats.tables import cells
from headrace.formats.tables.json import orients
from headrace.formats.tables.table import Table, json_table
from headrace.formats.text import Text

_MAX_COLUMNS = 10_000
# A whole object on the first line, and then another object or the end.
_JSON_LINES = re.compile(rb"\s*\{[^\r\n]*\}[ \t]*+([\r\n]\s*+\{|\s*+$)")
# A line with a quote or a tab may be a table's, whose cell holds the fence.
_FENCE = re.compile(rb'(?:[^"\t\n]*+\n){0,10}? *+((?:```|~~~)[^\n]*+\n)')
_COMMENTS = rb"(?:\s|(?:#|//)[^\t\n]*+\n|(?s:/\*.*?\*/))*+"
_JSON = re.compile(rb'%b(\{%b["}]|\[%b([{\]]|\[|"[^\n]*+\s*+$|$))' % ((_COMMENTS,) * 3))


def looks_like_json(head: bytes) -> bool:
    # JSON behind comments or a code fence is still JSON, so that the error is about those.
    fence = _FENCE.match(head)
    return _JSON.match(head, fence.end() if fence else 0) is not None


def _check_not_fenced(head: bytes) -> None:
    """A chat's reply may have words ahead of its fence, and a parser would blame those."""
    if (found := _FENCE.match(head)) and looks_like_json(head):
        raise not_json(head.count(b"\n", 0, found.start(1)) + 1, "", found[1])


def read_json(text: Text, names: Sequence[str], orient: str | None, settings: Settings) -> Table:
    _check_not_fenced(text.head)
    by_line = _JSON_LINES.match(text.head)
    values = text.json_lines() if by_line else _values(text)
    detected: dict[str, object] = {"format": "jsonl" if by_line else "json"}
    if re.match(rb"\s*\[\s*\[", text.head):
        arrays = (_parsed(line, value, list) for line, value in values)
        rows = (cells.as_json({f"column_{n}": cell for n, cell in enumerate(array, 1)}) for array in arrays)
        return json_table(rows, detected | {"orient": "values"})
    if orient == "records" or text.head.lstrip().startswith(b"["):
        return json_table(_checked(values), detected)
    start = _first_two(values)
    # Each object is a row, unless there is only one and it holds the table.
    if len(start) == 1:
        whole = _parsed(*start[0], dict)
        orient = orient or orients.find_orient(whole, names)
        if orient != "records":
            return orients.table_in(whole, orient, settings)
    # The first rows are popped, so that a long one is not kept in memory while the others are read.
    return json_table(_checked(chain((start.pop(0) for _ in range(len(start))), values)), detected)


def first_keys(table: Table) -> list[str]:
    """The keys that the first JSON rows have."""
    rows = (row for batch in islice(table.batches, 1) for row in batch.column(0).to_pylist())
    return list(dict.fromkeys(key for row in rows for key in jsontext.parse(row)))


def _first_two(values: Iterator[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
    try:
        first = list(islice(values, 1))
    except BadInput as error:
        if error.code != "line_too_long":
            raise
        hint = 'If it is a whole table, write a row on each line: in pandas, with orient="records", lines=True.'
        raise BadInput(f"{error.message} {hint}", code=error.code, line=error.line) from None
    return [*first, *islice(values, 1)]


def _checked(values: Iterable[tuple[int, bytes]]) -> Iterator[bytes]:
    for line, value in values:
        _parsed(line, value, dict)
        yield value


def _parsed(line: int, text: bytes, kind: type) -> Any:
    try:
        row = jsontext.parse(text)
    except ValueError as error:
        raise not_json(line, str(error), text) from None
    if not isinstance(row, kind):
        name = "array, as the first is" if kind is list else "object"
        raise BadInput(f"Line {line} has a row that is not a JSON {name}.", code="invalid_json_line", line=line)
    return row


def _values(text: Text) -> Iterator[tuple[int, bytes]]:
    reader = io.TextIOWrapper(text.stream, "utf-8", "surrogateescape")
    scanner = Scanner(reader, text.max_line_bytes)
    is_array = scanner.peek() == "["
    for _ in scanner.items() if is_array else iter(scanner.peek, ""):
        yield _next_value(scanner, reader, text)
    scanner.finish("array")


def _next_value(scanner: Scanner, reader: io.TextIOWrapper, text: Text) -> tuple[int, bytes]:
    line, value = scanner.line, scanner.value()
    # The scanner sees each CRLF as one character.
    text.taken = scanner.bytes_passed + (scanner.line - 1 if reader.newlines == "\r\n" else 0)
    return line, value


class ColumnKinds:
    """The keys that JSON rows have, and for each the one Arrow type that holds all its values exactly."""

    def __init__(self) -> None:
        self.seen: dict[str, set[str]] = {}

    def see(self, row: dict[str, object]) -> None:
        for name, value in row.items():
            if name not in self.seen:
                self._add_key(name)
            if value is not None:
                self.seen[name].add(_kind(value))

    def add_seen(self, seen: dict[str, set[str]]) -> None:
        for name, kinds in seen.items():
            if name not in self.seen:
                self._add_key(name)
            self.seen[name] |= kinds

    def _add_key(self, name: str) -> None:
        if len(self.seen) == _MAX_COLUMNS:
            raise BadInput(f"The rows have more than {_MAX_COLUMNS:,} different keys, the limit on keys.")
        self.seen[name] = set()

    def kinds(self) -> dict[str, str]:
        """`json` means JSON text, for nested or mixed values."""
        return {
            name: next((kind for kind, holds in _HOLDS.items() if seen <= holds), "json")
            for name, seen in self.seen.items()
        }


# The kinds of value that each Arrow type holds exactly. A float holds a "small" integer, but not a "wide" one.
_HOLDS = {
    "string": {"text"},
    "bool": {"bool"},
    "int64": {"small", "small negative", "wide", "wide negative"},
    "uint64": {"small", "wide", "unsigned"},
    "float64": {"small", "small negative", "float"},
}


def _kind(value: object) -> str:
    match value:
        case str():
            return "text"
        case bool():
            return "bool"
        case float():
            return "float"
        case int() if abs(value) < 2**63:
            size = "small" if abs(value) <= 2**53 else "wide"
            return f"{size} negative" if value < 0 else size
        case int() if 0 < value < 2**64:
            return "unsigned"
    return "other"
