"""What a job needs of the place that holds its objects."""

from typing import IO, Protocol, Self

from headrace.base.settings import Settings
from headrace.formats.source import Source
from headrace.formats.tables.table import Table
from headrace.jobs.prompts.tokenizer import Tokenizer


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
