"""Whether a folder is meant as documents, and which of its files are then rows."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from headrace.base.errors import BadRequest
from headrace.formats.source import Source, hidden_step, unread_step
from headrace.formats.tables.columns import check_columns, loosely
from headrace.formats.tables.documents.kinds import GIVERS, Kind, kind_of
from headrace.formats.tables.folders.listing import fits
from headrace.formats.tables.folders.parts import could_be_part
from headrace.formats.tables.folders.reading import ReadFile
from headrace.formats.tables.json.reading import first_keys
from headrace.formats.tables.options import ReadOptions

_COLUMNS = {"path", "page", *GIVERS}
_LITTER = re.compile(r"~\$.*|.*_\$folder\$|thumbs\.db|desktop\.ini|icon\r", re.IGNORECASE | re.DOTALL)
_ABOUT_THE_FOLDER = re.compile(r"(readme|licen[cs]e|copying|notice|citation|changelog)\b.*", re.IGNORECASE)
_FILES_TRIED = 8


def _base_name(source: Source) -> str:
    return source.name.rpartition("/")[2]


def _uses_media(names: Sequence[str]) -> bool:
    return bool({"image", "audio"} & set(map(loosely, names)))


def chosen(sources: Sequence[Source], names: Sequence[str], pattern: str | None) -> Iterator[Source]:
    """A file of the wrong kind is a row too, which fails, so that nothing is left out unseen."""
    has_media = _uses_media(names)
    for source in sources:
        # Cameras begin some photos' names with an underscore.
        is_hidden = unread_step(source.name) or (hidden_step(source.name) and not kind_of(source.name))
        is_about = (
            has_media and kind_of(source.name) in (None, Kind.TEXT) and _ABOUT_THE_FOLDER.match(_base_name(source))
        )
        if not (is_hidden or is_about or _LITTER.fullmatch(_base_name(source))) and fits(source.name, pattern):
            yield source


class Guess:
    """What a folder holds for a job that uses the columns `names`. Files that have those columns are a table."""

    def __init__(self, sources: Sequence[Source], names: Sequence[str], options: ReadOptions, read: ReadFile) -> None:
        self._names = names
        self._read = read
        files = [] if options.for_tables or any(source.about for source in sources) else sources
        files = list(chosen(files, names, options.files))
        parts = [source for source in files if source.size and could_be_part(source.name)]
        self._tables = [source for source in parts if not kind_of(source.name)]
        self._texts = [source for source in parts if kind_of(source.name) == Kind.TEXT]
        self._documents = [source for source in files if kind_of(source.name)]
        self._has_our_columns = set(map(loosely, names)) <= _COLUMNS

    def _givers(self) -> list[Source]:
        """The documents that could fill the job's columns."""
        kinds = [GIVERS[name] for name in map(loosely, self._names) if name in GIVERS]
        fitting = (source for source in self._documents if all(kind_of(source.name) in each for each in kinds))
        return [source for source in fitting if not _ABOUT_THE_FOLDER.match(_base_name(source))]

    def is_documents(self) -> bool:
        if not (self._tables or self._texts):
            return bool(self._documents)
        # Photos often have a small table each, but a table that lacks `text` is likelier a slip in the prompt.
        fewest = 1 if _uses_media(self._names) else len(self._tables) + 1
        if not self._has_our_columns or len(self._givers()) < fewest:
            return False
        if self._tables:
            return not self._names or self._columns_of(self._tables[0]) is None
        headers = {self._columns_of(source, header_line=1) for source in self._texts[:_FILES_TRIED]}
        return None in headers or (not self._names and (len(headers) > 1 or len(self._texts) == 1))

    def warnings(self) -> Iterator[str]:
        """For a folder that is read as a table."""
        skipped = len(self._givers()) - len(self._texts)
        if self._has_our_columns and skipped > len(self._tables) + len(self._texts):
            yield f"The folder is read as a table, and {skipped:,} documents are not. For those, set `format` to files."

    def _columns_of(self, source: Source, header_line: int | None = None) -> tuple[str, ...] | None:
        """None unless the file is a table that has the job's columns."""
        with suppress(BadRequest):
            table = self._read(source, self._names)
            columns = first_keys(table) if table.is_json else [field.name for field in table.fields]
            check_columns(self._names, columns)
            # Any long text may have a line that says `Text`.
            if header_line in (None, table.detected.get("header_line", header_line)):
                return tuple(columns)
        return None
