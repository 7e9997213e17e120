"""What a job needs of the place that holds its objects."""

import re
from collections.abc import Callable, Mapping
from typing import IO, NamedTuple, Protocol, Self

from headrace.base.settings import Settings
from headrace.jobs.tables.table import Table
from headrace.jobs.tokens.tokenizer import Tokenizer

MAX_FILES = 100_000
_HIDDEN = re.compile(r"(?:^|/)(?:\.|_(?![^/]*=[^/]*/))[^/]*/?")


def hidden_step(path: str) -> str | None:
    """A path as far as its first step that is hidden from a table, as `_SUCCESS` and `.git/` are."""
    if path.endswith(".crc"):
        return "*.crc"  # Spark writes a checksum beside every part.
    found = _HIDDEN.search(path)
    return path[: found.end()] if found else None


class Source(NamedTuple):
    """`name` is a file's name, or its path in a folder. `about` has the `commit`, `config` and `split` of a hub's."""

    name: str
    size: int
    open: Callable[[], IO[bytes]]
    about: Mapping[str, str] = {}


class Writer(Protocol):
    """One object, which exists only if the `with` block ends well. `bucket` is None for Headrace's own."""

    bucket: str | None
    key: str
    size: int

    def write(self, data: bytes, /) -> object: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, kind: object, error: object, traceback: object, /) -> None: ...


class Folder(Protocol):
    settings: Settings

    def inputs(self) -> list[Source]: ...

    def upstream(self) -> Table:
        """The results of the job that is its input."""

    def tokenizer(self) -> Tokenizer:
        """Its model's. Raises NoTokenizer."""

    def read(self, key: str | None) -> IO[bytes]: ...

    def write(self, name: str) -> Writer:
        """An object of the job's own."""

    def write_file(self, file_id: str) -> Writer:
        """The content of one of its owner's files."""

    def write_under(self, uri: str, name: str) -> Writer:
        """An object in the user's own bucket."""
