"""How a user settles what a reader would otherwise detect."""

from msgspec import Struct


class ReadOptions(Struct, frozen=True):
    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header_line: int | None = None
    quotes: bool | None = None
    pad_short_rows: bool = False
    sheet: str | None = None
    header: bool = True
    skip_lines: list[int] | None = None
    escape: str | None = None
    keep_empty_rows: bool | None = None
    number_formats: bool = True
    orient: str | None = None
    files: str | None = None
    split: str | None = None
    config: str | None = None
