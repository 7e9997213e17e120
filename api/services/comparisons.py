"""Finds two jobs that can be compared."""

from functools import partial

from headrace.api.services.judged_jobs import check_has_one_text, check_has_results, table_kind_of
from headrace.base.errors import Forbidden
from headrace.jobs.job import Job
from headrace.jobs.quality.comparing import Comparer
from headrace.jobs.quality.pairing import Side
from headrace.jobs.tables.kind import copy_of
from headrace.storage import outcomes
from headrace.storage.folder import JobFolder
from headrace.storage.postgres import catalog
from headrace.storage.postgres.keys import Caller
from headrace.storage.services import Services


def comparer_of(services: Services, caller: Caller, a_id: str, b_id: str) -> Comparer:
    a, b = (catalog.get(services.db, caller, job_id) for job_id in (a_id, b_id))
    if a.owner != b.owner:
        raise Forbidden("The jobs have different owners, so they cannot be compared.")
    sides = _side(services, a), _side(services, b)
    for side in sides:
        check_has_one_text(side.job, side.options, "compare")
    return Comparer(*sides)


def _side(services: Services, job: Job) -> Side:
    kind = table_kind_of(job, "compared")
    check_has_results(job, "compared")
    table = partial(copy_of, job, JobFolder(services, job))
    results = partial(outcomes.read_results, services, job)
    return Side(job, kind.spec, kind.reader(job), table, results, services.settings.scratch_dir)
