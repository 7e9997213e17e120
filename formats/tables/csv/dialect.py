"""One way of writing CSV, and the records that it makes of some lines."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from headrace.base.errors import BadInput
from headrace.formats.tables.grid import Record
from headrace.formats.text import too_long, utf8_size

_INSIDE_QUOTES = re.compile(r'((?:[^"\\]++|\\.?)*+)("?)', re.DOTALL)
_ESCAPED = re.compile(r'\\(["\\])')


@dataclass(frozen=True)
class Dialect:
    separator: str
    quotes: bool = True
    spaced: bool = False
    backslashes: bool = False

    def records(self, lines: Iterable[str], limit: int = sys.maxsize) -> Iterator[Record]:
        line, held = 1, 0

        def bounded() -> Iterator[str]:
            nonlocal held
            for text in lines:
                held += utf8_size(text)
                if held > limit:
                    hint = "If it is not meant to be, it opens a quote that is never closed."
                    raise too_long(f"The row that starts on line {line}", limit, line, hint)
                yield text

        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE
        source = self._with_doubled_quotes(bounded()) if self.backslashes else bounded()
        reader = csv.reader(
            source, delimiter=self.separator, quoting=quoting, skipinitialspace=self.spaced, strict=True
        )
        try:
            for cells in reader:
                yield Record(line, cells)
                line, held = reader.line_num + 1, 0
        except csv.Error as error:
            what = "opens a quote that is never closed"
            if "unexpected end" not in str(error):
                what = f"has a quoted cell with more text after its closing quote (on line {reader.line_num})"
            raise self._bad_quote(line, what) from None

    def sample(self, head: str, count: int) -> list[Record]:
        records: list[Record] = []
        with suppress(BadInput):  # Reading the whole file reports the error.
            for record in islice(self.records(io.StringIO(head, newline="")), count):
                records.append(record)
        return records

    def fit(self, head: str) -> tuple[int, int]:
        """A score that is higher when the first bad quote comes later, and then when rows have fewer widths."""
        try:
            return sys.maxsize, -len({len(record.cells) for record in self.records(io.StringIO(head, newline=""))})
        except BadInput as error:
            return error.line or 0, 0

    def _bad_quote(self, line: int, what: str) -> BadInput:
        other = '`quote` if one is written ""' if self.backslashes else '`backslash` if one is written \\"'
        remedy = f"Mend the quote, set `quotes` to false if quotes are plain text, or set `escape` to {other}."
        return BadInput(f"Line {line} {what}. {remedy}", code="bad_quote", line=line)

    def _with_doubled_quotes(self, lines: Iterable[str]) -> Iterator[str]:
        """Spark escapes only inside quotes. The csv module's `escapechar` would also eat a bare cell's backslashes."""
        opening = re.compile(rf'(?:^|{re.escape(self.separator)}){" *" * self.spaced}"')
        is_inside = False
        for number, line in enumerate(lines, 1):
            pieces: list[str] = []
            at = 0
            while at < len(line):
                if is_inside:
                    found = _INSIDE_QUOTES.match(line, at)
                    assert found
                    text, closing_quote = found.groups()
                    pieces += (_ESCAPED.sub(_doubled, text), closing_quote)
                    at, is_inside = found.end(), not closing_quote
                    if line.startswith('"', at):
                        raise self._bad_quote(number, "has two quotes in a row")
                else:
                    found = opening.search(line, at)
                    end = found.end() if found else len(line)
                    pieces.append(line[at:end])
                    at, is_inside = end, bool(found)
            yield "".join(pieces)


def _doubled(escape: re.Match[str]) -> str:
    return '""' if escape[1] == '"' else "\\"
