"""Finds a table job's input: an upload, objects in S3, a dataset on the hub, or another job's results."""

from dataclasses import dataclass, replace

from headrace.api.services.review_inputs import review_named
from headrace.base.errors import BadRequest, NotFound
from headrace.formats.source import Source
from headrace.formats.tables.table import Table
from headrace.jobs.job import Job, NewJob
from headrace.jobs.options import JobOptions
from headrace.jobs.tables import chains
from headrace.storage import inputs
from headrace.storage.folder import JobFolder
from headrace.storage.postgres import catalog, files
from headrace.storage.postgres.keys import Caller
from headrace.storage.services import Services


@dataclass
class _Files:
    services: Services
    given: str
    name: str
    stored: list[inputs.InputFile]
    is_ready = True

    def open(self) -> list[Source]:
        return inputs.sources(self.services.store, self.stored)

    def added_to(self, job: NewJob) -> NewJob:
        is_upload = self.stored[0].bucket is None
        return replace(
            job,
            name=job.name or self.name,
            inputs=self.stored,
            input_file_id=self.given if is_upload else None,
            work_bytes=sum(source.size for source in self.open()),
        )


@dataclass
class _Results:
    services: Services
    job: Job

    @property
    def is_ready(self) -> bool:
        return self.job.ended_at is not None

    def open(self) -> Table:
        return chains.as_input(self.job, JobFolder(self.services, self.job))

    def added_to(self, job: NewJob) -> NewJob:
        return replace(job, name=job.name or self.job.name, input_job_id=self.job.id, work_bytes=self.job.work_bytes)


def input_of(services: Services, caller: Caller, spec: JobOptions) -> _Files | _Results:
    given = spec.input
    if given.startswith(inputs.HUB):
        inputs.check_dataset(services.settings, caller, given)
        return _Files(services, given, given, inputs.of_dataset(given, spec.read))
    if "://" in given:
        return _Files(services, given, given, inputs.of_uri(services.store, services.settings, caller, given))
    try:
        if catalog.is_job_id(given):
            return _results(services, caller, spec)
        file = files.get(services.db, caller, given)
    except NotFound as error:
        advice = "Give a file's id, a job's id, or an s3:// or hf:// address."
        raise BadRequest(f"{error.message} {advice}", param="input") from None
    return _Files(services, given, file.filename, inputs.of_file(file))


def open_examples(services: Services, caller: Caller, given: str) -> list[Source] | Table:
    if review := review_named(services, caller, given, "examples"):
        return review.as_examples()
    found = input_of(services, caller, JobOptions(input=given, model=""))
    if not found.is_ready:
        raise BadRequest(f"{given} has not ended. Wait for it, and submit again.")
    return found.open()


def _results(services: Services, caller: Caller, spec: JobOptions) -> _Results:
    job = catalog.get(services.db, caller, spec.input)
    chains.check_no_read_options(spec)
    if job.ended_at is None:
        chains.check_will_fit(job, spec)
    return _Results(services, job)
