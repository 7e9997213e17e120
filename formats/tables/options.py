"""How a user settles what a reader would otherwise detect."""

import codecs
from dataclasses import dataclass, fields
from typing import Annotated, Literal

from headrace.base.errors import BadRequest
from headrace.base.options import Options, option


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Options):
    format: Annotated[
        Literal["csv", "json", "files"] | None,
        option("Format", "What a text file holds, or files for a row of each file in a folder."),
    ] = None
    pages: Annotated[bool, option("Pages", "Make a row of each page of a PDF or a TIFF.")] = False
    encoding: Annotated[str | None, option("Encoding", "A text file's encoding, such as cp1252.")] = None
    separator: Annotated[str | None, option("Separator", "The character between cells.", pattern=r'^[^"\r\n]$')] = None
    quotes: Annotated[bool | None, option("Quotes", "Whether quotes enclose cells.")] = None
    escape: Annotated[Literal["quote", "backslash"] | None, option("Escape", "What escapes a quote in a cell.")] = None
    header: Annotated[bool, option("Header", "Whether a line names the columns.")] = True
    header_line: Annotated[int | None, option("Header line", "The line of column names.", ge=1, le=10_000)] = None
    skip_lines: Annotated[list[int] | None, option("Skip lines", "Lines that are not rows.", max_length=1000)] = None
    pad_short_rows: Annotated[bool, option("Pad short rows", "Fill a row that has too few cells.")] = False
    keep_empty_rows: Annotated[bool | None, option("Keep empty rows", "Whether empty rows are run.")] = None
    sheet: Annotated[str | None, option("Sheet", "The name of a workbook's sheet.")] = None
    number_formats: Annotated[bool, option("Number formats", "Read numbers as the sheet shows them.")] = True
    orient: Annotated[
        Literal["records", "columns", "index", "split", "table"] | None,
        option("Orient", "How pandas laid out a table in JSON."),
    ] = None
    files: Annotated[str | None, option("Files", "A pattern for a folder's files, like *.csv.", max_length=1000)] = None
    split: Annotated[str | None, option("Split", "A dataset's split, such as test.")] = None
    config: Annotated[str | None, option("Config", "A dataset's config.")] = None

    def __post_init__(self) -> None:
        if self.encoding is not None and not _is_text_encoding(self.encoding):
            message = f"Invalid 'read.encoding': {self.encoding!r:.100} is not a known text encoding."
            raise BadRequest(message, code="invalid_value", param="read.encoding")
        if self.are_documents and self.for_tables:
            name = self.for_tables[0]
            message = f"read.{name} is for a table, and not for a folder that has a row of each file or page."
            raise BadRequest(message, code="invalid_value", param=f"read.{name}")

    @property
    def are_documents(self) -> bool:
        return self.format == "files" or self.pages

    @property
    def for_tables(self) -> list[str]:
        """The options that are set, and that only a table has."""
        given = (each.name for each in fields(self) if getattr(self, each.name) not in (each.default, "files"))
        return [name for name in given if name not in ("pages", "encoding", "files")]


def _is_text_encoding(name: str) -> bool:
    try:
        b"    ".decode(name, "ignore")
        codecs.getincrementaldecoder(name)
    except (LookupError, ValueError):
        return False
    return True
