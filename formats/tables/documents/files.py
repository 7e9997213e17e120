"""Gives each file's rows, in order, while the next files are fetched and parsed."""

import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import IO, TypeVar

from headrace.base.errors import BadInput
from headrace.base.settings import MIB, Settings
from headrace.formats.checkpoints import checkpoint
from headrace.formats.encoding import Utf8Stream
from headrace.formats.source import Source
from headrace.formats.tables import cells
from headrace.formats.tables.documents import parser
from headrace.formats.tables.documents.kinds import GIVERS, START_BYTES, Kind, kind_of
from headrace.formats.tables.documents.pages import Page, Unreadable, Wanted, too_much_text, whole_text
from headrace.formats.tables.documents.parsing import Parsers

# A small object's time is all in the wait for it, so several are fetched at once.
_FETCHES = 16
_SMALL_BYTES = 2 * MIB
_CONTROL = re.compile("[\x00-\x08\x0e-\x19]")
_READ = "Text comes from PDF, Word (.docx), HTML and plain text files."

Item = TypeVar("Item")
Begun = TypeVar("Begun")


def _is_binary(text: str) -> bool:
    """Text may have a stray control character, such as the NUL that a fixed-width export leaves."""
    start = text[:4096]
    return len(_CONTROL.findall(start)) * 20 > len(start)


def _advice(column: str, kind: Kind) -> str:
    if column != "text":
        return "`read.files` chooses among the files."
    if kind in GIVERS["image"]:
        return "For a scan or a photo, give a vision model the column `image`."
    return _READ


def _ahead(begin: Callable[[Item], Begun], items: Iterable[Item], count: int) -> Iterator[tuple[Item, Begun]]:
    """Like `map`, with `count` items begun before the first is given."""
    begun: deque[tuple[Item, Begun]] = deque()
    for item in items:
        begun.append((item, begin(item)))
        if len(begun) >= count:
            yield begun.popleft()
    while begun:
        yield begun.popleft()


class FileReader:
    def __init__(self, wanted: Wanted, encoding: str | None, settings: Settings) -> None:
        self._wanted = wanted
        self._encoding = encoding
        self._settings = settings

    def rows(self, sources: Iterable[Source], cores: int) -> Iterator[tuple[Source, Iterator[Page]]]:
        """Read each file's rows before the next file's."""
        with (
            ThreadPoolExecutor(_FETCHES, "fetch") as pool,
            Parsers(self._wanted, self._settings.scratch_dir) as parsers,
        ):
            fetching = _ahead(partial(self._opener, pool), sources, _FETCHES)
            for (source, _), pages in _ahead(lambda fetched: self._begin(*fetched, parsers), fetching, cores):
                yield source, pages

    def _opener(self, pool: ThreadPoolExecutor, source: Source) -> Callable[[], IO[bytes]]:
        if not source.address or source.size > _SMALL_BYTES or self._unopened(source):
            return source.open
        return pool.submit(lambda: io.BytesIO(source.open().read())).result

    def _unopened(self, source: Source) -> Page | None:
        """The row of a file that need not be opened. A worker fetches a picture or a sound from S3 itself."""
        kind, columns = kind_of(source.name), self._wanted.columns
        if self._wanted.pages and kind in (Kind.PDF, Kind.TIFF):
            return None
        if not columns:
            return Page()
        if source.address and source.size and columns == ["image"] and kind in (Kind.PICTURE, Kind.TIFF):
            return Page(image=source.address.encode())
        if source.address and source.size and columns == ["audio"] and kind == Kind.SOUND:
            return Page(audio=source.address.encode())
        return None

    def _begin(self, source: Source, open_file: Callable[[], IO[bytes]], parsers: Parsers) -> Iterator[Page]:
        checkpoint()
        try:
            if page := self._unopened(source):
                return iter([page])
            self._check_size(source)
            with closing(open_file()) as file:
                kind = kind_of(source.name, file.read(START_BYTES))
                file.seek(0)
                self._check_kind(kind)
                if kind in parser.READERS and (kind != Kind.TIFF or self._wanted.pages):
                    return parsers.begin(file, kind)
                return iter([self._whole(source, file)])
        except (Unreadable, BadInput) as fault:
            return iter([Page(fault=str(fault))])

    def _check_size(self, source: Source) -> None:
        most = self._settings.max_document_bytes
        if source.size > most:
            raise Unreadable(f"The file has {source.size:,} bytes, and the limit is {most:,} (max_document_bytes).")
        if not source.size:
            raise Unreadable("The file is empty.")

    def _check_kind(self, kind: Kind | None) -> None:
        for column in self._wanted.columns:
            if kind and kind not in GIVERS[column]:
                raise Unreadable(f"The file is {kind}, so it gives no {column}. {_advice(column, kind)}")

    def _whole(self, source: Source, file: IO[bytes]) -> Page:
        most, columns = self._wanted.max_line_bytes, self._wanted.columns
        if "text" in columns:
            if source.size > most:
                raise too_much_text(most)
            return self._text(file)
        if source.size * 4 > most * 3:
            limit = f"In base64, the file passes {most:,} bytes, the limit for a row (max_line_bytes)."
            raise Unreadable(f"{limit} A folder in S3 may have larger files.")
        content = file.read()
        # In a cell, text would be taken for an address.
        if isinstance(cells.text_or_binary(content), str):
            raise Unreadable(f"The file is text, so it gives no {columns[0]}.")
        return Page(image=content) if "image" in columns else Page(audio=content)

    def _text(self, file: IO[bytes]) -> Page:
        stream = Utf8Stream(file, self._encoding)
        try:
            text = io.TextIOWrapper(io.BufferedReader(stream), "utf-8").read()
        except (UnicodeError, BadInput):
            text = None
        if text is None or _is_binary(text):
            raise Unreadable(f"The file is not text, or its encoding needs `read.encoding`. {_READ}")
        page = whole_text(text.replace("\0", ""))
        page.warning = stream.guess_warning("set `read.encoding`")
        return page
