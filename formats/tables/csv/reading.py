"""CSV and TSV. Every cell is text."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from headrace.base.errors import BadInput
from headrace.formats.tables.csv.dialect import Dialect
from headrace.formats.tables.grid import SAMPLE_RECORDS, Grid, Record, find_header, has_names
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.table import NOT_A_TABLE, Table, in_batches
from headrace.formats.text import Text

_SEPARATORS = ",\t;|"
# Stands for the separator of a file with one column, whose cells may hold any real separator.
_NO_SEPARATOR = "\x1f"
# A head shorter than this is the whole file.
_SHORT_HEAD_CHARS = 2**16
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\r?\n', re.IGNORECASE)
_FENCE = re.compile(r"\s*```\w*\s*")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_TWO_BACKSLASHES = "`\\\\` inside quotes is read as one backslash, as Spark writes it. If it is two, set `escape`."


def read_delimited(text: Text, by_spark: bool, names: Sequence[str], options: ReadOptions) -> Table:
    # The csv module's limit is process-wide. `Dialect.records` limits a whole row instead.
    csv.field_size_limit(2**31 - 1)
    head = text.head.decode("utf-8", "replace")
    if head.count("\0") * 20 > len(head):
        raise BadInput(NOT_A_TABLE)
    dialect, found = _detect(_whole_lines(head), by_spark, names, options)
    records = dialect.records(_valid_lines(text), text.max_line_bytes)
    if "\r\r\n" in head:
        # On Windows, Python's csv module can end lines with CR CR LF, which is not a blank line.
        records = (record for record in records if record.cells)
    above = []
    while (header := next(records)).line != found.line:
        above.append(header)
    for record in [*above, header] if options.header else above:
        if _FENCE.fullmatch("".join(record.cells)) and not options.header_line:
            message = f"Line {record.line} is a Markdown code fence. Keep only the lines inside the fence."
            raise BadInput(message, line=record.line)
    separator = None if dialect.separator == _NO_SEPARATOR else dialect.separator
    detected = {"format": "csv", "separator": separator, "quotes": dialect.quotes}
    if dialect.spaced:
        detected["spaces_after_separator"] = True
    if dialect.backslashes:
        detected["escape"] = "backslash"
    grid = Grid(header, options, detected)
    if by_spark and not options.escape and _is_escape_ambiguous(dialect, head):
        grid.warnings.add(_TWO_BACKSLASHES)
    if not options.header:
        empty = (record for record in above if record.line >= grid.first_line and not "".join(record.cells).strip())
        records = chain(empty, [header], records)
    rows = grid.rows(records)
    return Table(grid.schema, in_batches((row.cells for row in rows), grid.schema), detected, warnings=grid.warnings)


def _is_escape_ambiguous(dialect: Dialect, head: str) -> bool:
    if not dialect.backslashes or "\\\\" not in head:
        return False
    other = replace(dialect, backslashes=False)
    return other.fit(head) == dialect.fit(head) and other.sample(head, len(head)) != dialect.sample(head, len(head))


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
    widths = [len(record.cells) for record in sample if record.line > header.line and any(record.cells)]
    fit = widths.count(width) / len(widths) if widths else 1.0
    if width == 1:
        fit = 0.5  # A lone column fits any text, so it wins only where no separator fits half the rows.
    return _Score(has_names(header.cells, names), width > 1 and fit >= 0.5, fit, -header.line, width)


def _detect(head: str, by_spark: bool, names: Sequence[str], options: ReadOptions) -> tuple[Dialect, Record]:
    hint = _EXCEL_HINT.match(head)
    given = options.separator or (hint and hint[1])
    count = SAMPLE_RECORDS + (options.header_line or 0)
    headers: dict[Dialect, Record] = {}
    scores: dict[Dialect, _Score] = {}
    for separator in given or _NO_SEPARATOR + _SEPARATORS:
        dialect = _escaping(_quoting(Dialect(separator), head, options), head, by_spark, options)
        sample = dialect.sample(head, count)[bool(hint) :]
        if header := find_header(sample, names, options):
            headers[dialect], scores[dialect] = header, _score(header, sample, names)
    if not scores:
        list(Dialect(given or ",").records(io.StringIO(head, newline="")))  # A bad quote raises here.
        where = f" on line {options.header_line}" if options.header_line else ""
        raise BadInput(f"The file is empty, or has no header{where}.", code="empty_file", line=options.header_line)
    best = max(scores, key=scores.__getitem__)
    header = headers[best]
    rivals = [dialect.separator for dialect, score in scores.items() if score == scores[best]]
    if len(rivals) > 1 and len(header.cells) > 1:
        message = f"Line {header.line} reads equally well with any of the separators {rivals}. Set `separator`."
        raise BadInput(message, code="ambiguous_separator", line=header.line)
    return best, header


def _quoting(dialect: Dialect, head: str, options: ReadOptions) -> Dialect:
    if options.quotes is not None:
        return replace(dialect, quotes=options.quotes)
    separator = dialect.separator
    # Only a file that has a space or a quote after every separator, as in `a, b`, means the spaces as layout.
    unquoted = re.sub(r'"[^"]*"?', '"', head[: 2**16])
    first_line, _, _ = unquoted.partition("\n")
    spaced = f"{separator} " in first_line and not re.search(rf'{re.escape(separator)}[^\s"]', unquoted)
    if spaced and separator != "\t":
        return replace(dialect, spaced=True)
    if separator == "\t" and '"' in head and not options.escape:
        # Many TSV writers never quote. Quotes are plain text if they break rows that are all whole without them.
        bare = replace(dialect, quotes=False)
        lines = bare.sample(head, SAMPLE_RECORDS)
        quoted = _escaping(dialect, head, False, options).sample(head, SAMPLE_RECORDS)
        widths = {len(line.cells) for line in lines if line.cells}
        if len(quoted) < len(lines) and len(widths) == 1 < len(lines[0].cells):
            return bare
    return dialect


def _escaping(dialect: Dialect, head: str, by_spark: bool, options: ReadOptions) -> Dialect:
    """A quote inside quotes is doubled, except by Spark. The other way is taken if it fits better."""
    if not dialect.quotes:
        return dialect
    if options.escape:
        return replace(dialect, backslashes=options.escape == "backslash")
    usual = replace(dialect, backslashes=by_spark)
    other_escape = '""' if by_spark else '\\"'
    if other_escape not in head:
        return usual
    return max(usual, replace(dialect, backslashes=not by_spark), key=lambda each: each.fit(head))
