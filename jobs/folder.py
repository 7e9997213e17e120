"""The interface through which a job reads and writes its objects in S3."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import IO, TYPE_CHECKING, Protocol

from headrace.base.settings import Settings
from headrace.formats.frames import Sink
from headrace.formats.source import Source
from headrace.formats.tables.table import Table
from headrace.jobs.errands import Crew
from headrace.jobs.options import JobOptions
from headrace.jobs.prompts.prefixes import Prefixes
from headrace.jobs.prompts.tokenizer import Tokenizer
from headrace.jobs.records import Result

if TYPE_CHECKING:
    from headrace.jobs.job import NewJob


class Writer(Sink, AbstractContextManager["Writer", None], Protocol):
    """Writes one object, which exists only if the `with` block does not raise. Headrace's own `bucket` is None."""

    bucket: str | None
    key: str
    size: int


class Folder(Protocol):
    settings: Settings
    crew: Crew

    def inputs(self) -> list[Source]: ...

    def upstream(self) -> Table:
        """The results of the job that is this job's input."""

    def tokenizer(self) -> Tokenizer:
        """The tokenizer of the job's model. Raises NoTokenizer."""

    def prefixes(self, options: JobOptions) -> Prefixes:
        """The prompts of the job's model that these options ask for. Raises NoTokenizer, or PromptsUnavailable."""

    def model_labels(self, options: JobOptions) -> list[str]:
        """A classifier's own labels, if the job's gold needs them and they can be read."""

    def context(self) -> int | None:
        """The most tokens in a row that every worker of the job's model takes, if the workers say."""

    def read(self, key: str | None) -> IO[bytes]: ...

    def write(self, name: str) -> Writer:
        """An object in the job's own folder."""

    def write_working(self, name: str) -> Writer:
        """An object that is deleted once the job's last round is planned."""

    def reading(self, job: "NewJob", key: str, size: int) -> "NewJob":
        """`job`, with one of this job's objects for its input."""

    def round_results(self) -> Iterator[Result]:
        """The outcomes of the rounds so far, in no set order."""

    def write_file(self, file_id: str) -> Writer:
        """The content of a file that `/v1/files` lists."""

    def write_under(self, uri: str, name: str) -> Writer:
        """An object in the user's own bucket."""
