"""Finds two jobs that can be compared."""

from functools import partial

from headrace.base.errors import BadRequest, Conflict, Forbidden
from headrace.jobs.job import Job
from headrace.jobs.quality.comparing import Comparer
from headrace.jobs.quality.pairing import Side
from headrace.jobs.tables.kind import TableKind, copy_of
from headrace.storage import outcomes
from headrace.storage.folder import JobFolder
from headrace.storage.postgres import catalog
from headrace.storage.postgres.keys import Caller
from headrace.storage.services import Services


def comparer_of(services: Services, caller: Caller, a_id: str, b_id: str) -> Comparer:
    a, b = (catalog.get(services.db, caller, job_id) for job_id in (a_id, b_id))
    if a.owner != b.owner:
        raise Forbidden("The jobs have different owners, so they cannot be compared.")
    return Comparer(_side(services, a), _side(services, b))


def _side(services: Services, job: Job) -> Side:
    if not isinstance(job.kind, TableKind):
        raise BadRequest(f"{job.id} is a batch, and only table jobs can be compared.")
    if job.outcomes_key is None:
        advice = "Its errors say why." if job.ended_at else "It can be compared once it has ended."
        raise Conflict(f"{job.id} is {job.status}, and has no results. {advice}")
    table = partial(copy_of, job, JobFolder(services, job))
    results = partial(outcomes.read_results, services, job)
    return Side(job, job.kind.spec, job.kind.reader(job), table, results, services.settings.scratch_dir)
