"""A job's objects, as its kind reads and writes them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO

from headrace.base.errors import HeadraceError
from headrace.formats.source import Source
from headrace.formats.tables.table import Table
from headrace.jobs.errands import Crew
from headrace.jobs.job import Job, NewJob
from headrace.jobs.options import JobOptions
from headrace.jobs.prompts.prefixes import Prefixes
from headrace.jobs.prompts.tokenizer import Tokenizer
from headrace.jobs.records import SEGMENT, Result
from headrace.jobs.tables import chains
from headrace.storage import inputs, readers
from headrace.storage.postgres import catalog, files, replicas, segments
from headrace.storage.postgres.keys import OPERATOR
from headrace.storage.s3.streams import ObjectWriter, Piece, open_object
from headrace.storage.services import Services


class JobFolder:
    def __init__(self, services: Services, job: Job, crew: Crew | None = None) -> None:
        self.settings = services.settings
        self.crew = crew or Crew(readers.workbench(services.settings))
        self._services = services
        self._db = services.db
        self._store = services.store
        self._job = job
        self._own: list[ObjectWriter] = []

    @property
    def written_bytes(self) -> int:
        return sum(writer.size for writer in self._own)

    def inputs(self) -> list[Source]:
        return inputs.sources(self._store, inputs.of_job(self._db, self._job.id))

    def upstream(self) -> Table:
        source = catalog.get(self._db, OPERATOR, str(self._job.input_job_id))
        if source.ended_at is None:
            cause = "batch_cancelled" if self._job.ending else "batch_expired"
            raise HeadraceError(f"The job ended before its input, {source.id}, so it has no rows.", code=cause)
        return chains.as_input(source, JobFolder(self._services, source))

    def tokenizer(self) -> Tokenizer:
        return readers.tokenizer_of(self.settings, str(self._job.model))

    def prefixes(self, options: JobOptions) -> Prefixes:
        return readers.prefixes_of(self.settings, options)

    def model_labels(self, options: JobOptions) -> list[str]:
        return readers.labels_of(self.settings, options)

    def context(self) -> int | None:
        return replicas.context_of(self._db, str(self._job.model))

    def read(self, key: str | None) -> IO[bytes]:
        assert key, "The job has not reached the stage that writes this."
        return open_object(self._store, key)

    def write(self, name: str) -> ObjectWriter:
        # The key carries the fence, so a coordinator that lost its lease overwrites nothing.
        self._own.append(ObjectWriter(self._store, f"{catalog.folder(self._job.id)}{name}-{self._job.fence}"))
        return self._own[-1]

    def write_working(self, name: str) -> ObjectWriter:
        return ObjectWriter(self._store, f"{catalog.working_folder(self._job.id)}{name}-{self._job.fence}")

    def reading(self, job: NewJob, key: str, size: int) -> NewJob:
        return replace(job, inputs=[inputs.InputFile("input", None, [Piece(key, size)])], work_bytes=size)

    def round_results(self) -> Iterator[Result]:
        for segment in segments.of_rounds(self._db, self._job.id):
            for outcome in SEGMENT.unpack(self._store.read(segment.key, segment.start, segment.length)):
                yield from (Result(row, b"", outcome.reply) for row in outcome.rows or ())

    def write_file(self, file_id: str) -> ObjectWriter:
        return ObjectWriter(self._store, files.content_key(file_id))

    def write_under(self, uri: str, name: str) -> ObjectWriter:
        bucket, prefix = inputs.split_uri(uri)
        return ObjectWriter(self._store.of_user(bucket), inputs.as_folder(prefix) + name)
