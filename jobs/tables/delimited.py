"""CSV and TSV. Every cell is text."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, NamedTuple

from headrace.base.errors import BadInput
from headrace.jobs.tables import grid
from headrace.jobs.tables.grid import Record
from headrace.jobs.tables.spec import ReadOptions
from headrace.jobs.tables.table import Table
from headrace.jobs.text import Text, too_long, utf8_size

_SEPARATORS = ",\t;|"
# For a file of one column, whose cells may hold any of the others.
_NO_SEPARATOR = "\x1f"
# A head that is shorter is the whole file.
_SHORT_HEAD_CHARS = 2**16
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\r?\n', re.IGNORECASE)
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class _Dialect:
    separator: str
    quotes: bool = True
    spaced: bool = False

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
        reader = csv.reader(
            bounded(), delimiter=self.separator, quoting=quoting, skipinitialspace=self.spaced, strict=True
        )
        try:
            for cells in reader:
                yield Record(line, cells)
                line, held = reader.line_num + 1, 0
        except csv.Error as error:
            what = "opens a quote that is never closed"
            if "unexpected end" not in str(error):
                what = f"has a quoted cell with more text after its closing quote (on line {reader.line_num})"
            message = f"Line {line} {what}. Mend the quote, or set `quotes` to false if quotes are plain text."
            raise BadInput(message, code="bad_quote", line=line) from None

    def sample(self, head: str, count: int) -> list[Record]:
        records: list[Record] = []
        with suppress(BadInput):  # The full reading reports it.
            for record in islice(self.records(io.StringIO(head, newline="")), count):
                records.append(record)
        return records


def read_delimited(text: Text, names: Sequence[str], options: ReadOptions) -> Table:
    # The reader's own limit is process-wide. `records` bounds a whole row instead.
    csv.field_size_limit(2**31 - 1)
    head = text.head.decode("utf-8", "replace")
    if head.count("\0") * 20 > len(head):
        raise BadInput("The file is not a table: CSV, TSV, JSONL, JSON, Parquet and xlsx are read.")
    dialect, (line, _) = _detect(_whole_lines(head), names, options)
    records = dialect.records(_valid_lines(text), text.max_line_bytes)
    header = next(record for record in records if record.line == line)
    separator = None if dialect.separator == _NO_SEPARATOR else dialect.separator
    detected = {"format": "csv", "separator": separator, "quotes": dialect.quotes}
    if dialect.spaced:
        detected["spaces_after_separator"] = True
    return grid.as_table(header, records, options, detected)


def _whole_lines(head: str) -> str:
    """A long head may end inside a row, and half of a row fits neither its separator nor its quotes."""
    end = max(head.rfind("\n"), head.rfind("\r")) + 1
    return head[:end] if len(head) > _SHORT_HEAD_CHARS and head[:end].strip() else head


def _valid_lines(text: Text) -> Iterator[str]:
    for number, line in enumerate(text.lines(), 1):
        if not line.isascii() and _NOT_UTF8.search(line):
            message = f"Line {number} is not UTF-8, though other lines are. Mend it, or set `encoding`."
            raise BadInput(message, code="invalid_encoding", line=number)
        if line != "\x1a":  # How DOS ends a file.
            yield line


class _Score(NamedTuple):
    """How well a separator reads the file. The earlier fields weigh most."""

    has_names: bool
    splits: bool
    fit: float
    earliness: int
    width: int


def _score(header: Record, sample: list[Record], names: Sequence[str]) -> _Score:
    width = len(header.cells)
    widths = [len(cells) for line, cells in sample if line > header.line and any(cells)]
    fit = widths.count(width) / len(widths) if widths else 1.0
    if width == 1:
        fit = 0.5  # A lone column fits any text, so it wins only where no separator fits half the rows.
    return _Score(grid.has_names(header.cells, names), width > 1 and fit >= 0.5, fit, -header.line, width)


def _detect(head: str, names: Sequence[str], options: ReadOptions) -> tuple[_Dialect, Record]:
    hint = _EXCEL_HINT.match(head)
    given = options.separator or (hint and hint[1])
    count = grid.SAMPLE_RECORDS + (options.header_line or 0)
    headers: dict[_Dialect, Record] = {}
    scores: dict[_Dialect, _Score] = {}
    for separator in given or _NO_SEPARATOR + _SEPARATORS:
        dialect = _quoting(_Dialect(separator), head, options)
        sample = dialect.sample(head, count)[bool(hint) :]
        if header := grid.find_header(sample, names, options.header_line):
            headers[dialect], scores[dialect] = header, _score(header, sample, names)
    if not scores:
        list(_Dialect(given or ",").records(io.StringIO(head, newline="")))  # A bad quote raises here.
        where = f" on line {options.header_line}" if options.header_line else ""
        raise BadInput(f"The file is empty, or has no header{where}.", code="empty_file", line=options.header_line)
    best = max(scores, key=scores.__getitem__)
    header = headers[best]
    rivals = [dialect.separator for dialect, score in scores.items() if score == scores[best]]
    if len(rivals) > 1 and len(header.cells) > 1:
        message = f"Line {header.line} reads equally well with any of the separators {rivals}. Set `separator`."
        raise BadInput(message, code="ambiguous_separator", line=header.line)
    return best, header


def _quoting(dialect: _Dialect, head: str, options: ReadOptions) -> _Dialect:
    if options.quotes is not None:
        return replace(dialect, quotes=options.quotes)
    separator = dialect.separator
    # Only a file that has a space after every separator, as in `a, b`, means it as layout.
    unquoted = re.sub(r'"[^"]*"?', "q", head[: 2**16])
    spaced = f"{separator} " in unquoted.partition("\n")[0] and not re.search(rf"{re.escape(separator)}\S", unquoted)
    if spaced and separator != "\t":
        return replace(dialect, spaced=True)
    if separator == "\t" and '"' in head:
        # Many TSV writers never quote. If quotes break the file and every line is whole without them, it is one.
        bare = replace(dialect, quotes=False)
        lines = bare.sample(head, grid.SAMPLE_RECORDS)
        quoted = dialect.sample(head, grid.SAMPLE_RECORDS)
        if len(quoted) < len(lines) and len({len(cells) for _, cells in lines if cells}) == 1 < len(lines[0].cells):
            return bare
    return dialect
