"""What is asked of a file, and the rows that it gives."""

import msgspec

from headrace.formats.source import MAX_PAGES


class Wanted(msgspec.Struct):
    """`columns` are some of `text`, `image` and `audio`. The limits are those of the same names in the settings."""

    columns: list[str]
    pages: bool
    max_line_bytes: int
    max_image_pixels: int
    max_document_seconds: float
    # Whether a preview has lowered the limit on time.
    is_hurried: bool


class Page(msgspec.Struct):
    """One row: a page out of `count`, or a whole file, which has no `number`. A row with a `fault` is not run."""

    number: int | None = None
    count: int = 1
    text: str | None = None
    # A file's bytes, or its address.
    image: bytes | None = None
    audio: bytes | None = None
    fault: str | None = None
    warning: str | None = None

    def size(self) -> int:
        return len((self.text or "").encode()) + len(self.image or b"") + len(self.audio or b"")

    def failed(self, fault: str) -> "Page":
        return Page(self.number, self.count, fault=fault)


class Unreadable(Exception):
    """Why a file or a page gives no prompt."""


def too_much_text(limit: int) -> Unreadable:
    return Unreadable(f"It holds more than {limit:,} bytes, the limit for a row (max_line_bytes).")


def check_count(count: int) -> None:
    if count > MAX_PAGES:
        raise Unreadable(f"The file has more than {MAX_PAGES:,} pages, the limit. Split it.")


def whole_text(text: str, advice: str = "") -> Page:
    if not text.strip():
        raise Unreadable(f"The file has no text. {advice}".strip())
    return Page(text=text)
