"""Where a table that the command line names is: the job's input, or its examples."""

import io
import os
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

from headrace.base.errors import BadRequest
from headrace.base.ids import is_id
from headrace.client.folders import files_of
from headrace.client.job import ID_PREFIXES, is_review
from headrace.formats.source import Source
from headrace.formats.tables.options import ReadOptions


@dataclass(frozen=True)
class Location:
    """A file, a folder, an address or a job's id, as it was typed."""

    typed: str

    @property
    def path(self) -> Path | None:
        return None if self.typed.startswith(("s3://", "hf://")) or self.is_job else Path(self.typed)

    @property
    def is_job(self) -> bool:
        """Whether the table is a job's results, or its review."""
        is_job_id = is_id(self.typed) and self.typed.startswith(ID_PREFIXES)
        return (is_job_id or is_review(self.typed)) and not Path(self.typed).exists()

    @property
    def is_missing(self) -> bool:
        return self.path is not None and not (self.path.is_file() or self.path.is_dir())

    @property
    def is_readable_here(self) -> bool:
        """The service at HEADRACE_URL has its own rights on the hub, so a dataset is left for it to read."""
        return bool(self.path) or (self.typed.startswith("hf://") and not os.environ.get("HEADRACE_URL"))

    def files(self) -> list[tuple[str, Path | None]]:
        """The table's files on this machine, by name. A hidden file has no path."""
        if self.path is None:
            return []
        return list(files_of(self.path)) if self.path.is_dir() else [(self.path.name, self.path)]

    def sources(self, read: ReadOptions) -> list[Source]:
        if self.path is None:
            from headrace.storage import inputs

            return inputs.sources(None, inputs.of_dataset(self.typed, read))
        files = sorted(self.files(), key=itemgetter(0))
        if not any(path for _, path in files):
            raise BadRequest(f"The folder {self.typed} has no files.")
        return [_source(name, path) for name, path in files]


def _source(name: str, path: Path | None) -> Source:
    if path is None:
        return Source(name, 0, io.BytesIO)
    return Source(name, path.stat().st_size, lambda: path.open("rb"))
