"""What a table job names beside its own settings: its input, and the job that it reuses."""

from dataclasses import dataclass
from typing import Any

from headrace.base.errors import BadRequest, NotFound
from headrace.formats.source import Source
from headrace.formats.tables.table import Table
from headrace.jobs.endpoints import Endpoint
from headrace.jobs.job import Job
from headrace.jobs.options import JobOptions
from headrace.jobs.tables import chains
from headrace.storage import inputs
from headrace.storage.folder import JobFolder
from headrace.storage.postgres import catalog, files
from headrace.storage.postgres.database import Transaction
from headrace.storage.postgres.keys import Caller
from headrace.storage.services import Services


@dataclass
class _Files:
    services: Services
    caller: Caller
    given: str
    name: str
    stored: list[inputs.Stored]
    is_ready = True

    def open(self) -> list[Source]:
        return inputs.sources(self.services.store, self.stored)

    def held(self, tx: Transaction) -> dict[str, Any]:
        """A new job's columns for it. It cannot be deleted until the transaction ends."""
        is_upload = self.stored[0].bucket is None
        return {
            "name": self.name,
            "inputs": self.stored,
            "input_file_id": files.get(tx, self.caller, self.given, hold=True).id if is_upload else None,
            "work_bytes": sum(source.size for source in self.open()),
        }


@dataclass
class _Results:
    services: Services
    caller: Caller
    job: Job

    @property
    def is_ready(self) -> bool:
        return self.job.ended_at is not None

    def open(self) -> Table:
        return chains.as_input(self.job, JobFolder(self.services, self.job))

    def held(self, tx: Transaction) -> dict[str, Any]:
        catalog.get(tx, self.caller, self.job.id, hold=True)
        return {"name": self.job.name, "input_job_id": self.job.id, "work_bytes": self.job.work_bytes}


def input_of(services: Services, caller: Caller, spec: JobOptions) -> _Files | _Results:
    given = spec.input
    if given.startswith(inputs.HUB):
        inputs.check_dataset(services.settings, caller, given)
        return _Files(services, caller, given, given, inputs.of_dataset(given, spec.read))
    if "://" in given:
        return _Files(services, caller, given, given, inputs.of_uri(services.store, services.settings, caller, given))
    try:
        if catalog.is_job_id(given):
            return _results(services, caller, spec)
        file = files.get(services.db, caller, given)
    except NotFound as error:
        advice = "Give a file's id, a job's id, or an s3:// or hf:// address."
        raise BadRequest(f"{error.message} {advice}", param="input") from None
    return _Files(services, caller, given, file.filename, inputs.of_file(file))


def _results(services: Services, caller: Caller, spec: JobOptions) -> _Results:
    job = catalog.get(services.db, caller, spec.input)
    chains.check_options(spec)
    if job.ended_at is None:
        chains.check_will_fit(job, spec)
    return _Results(services, caller, job)


def check_reuse(db: Transaction, owner: str, job_id: str, endpoint: Endpoint) -> None:
    """In a transaction, the job then cannot be deleted until that ends."""
    try:
        # Not even an admin's job takes another owner's answers.
        job = catalog.get(db, Caller(owner, admin=False), job_id, hold=True)
    except NotFound as error:
        raise BadRequest(f"{error.message} reuse takes the id of a job of your own.", param="reuse") from None
    if job.ended_at is None:
        raise BadRequest(
            f"reuse names {job.id}, which is {job.status}. Wait for it to end, or cancel it.", param="reuse"
        )
    if job.plan_key is None:
        raise BadRequest(f"reuse names {job.id}, which ended before its input was read.", param="reuse")
    if job.endpoint != endpoint:
        message = f"reuse names {job.id}, whose rows were for {job.endpoint.path}, and these are for {endpoint.path}."
        raise BadRequest(message, param="reuse")
