"""Retrying a job, and saying beforehand what that would run."""

from dataclasses import replace
from typing import Any, NamedTuple

from fastapi import APIRouter

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.api.services.job_view import ViewsDep
from headrace.api.services.submission import (
    RepetitionDep,
    Submission,
    check_model_does,
    check_output,
    for_one_run,
    known_model,
)
from headrace.api.services.table_input import check_reuse
from headrace.api.wire import jobs as wire_jobs
from headrace.api.wire.requests import Retry
from headrace.base.errors import Conflict
from headrace.jobs.job import Job, JobKind
from headrace.jobs.outcomes.counts import is_counted_exactly
from headrace.jobs.outcomes.verdicts import CUT_OFF
from headrace.jobs.tables.kind import TableKind
from headrace.storage import readers, recorded
from headrace.storage.postgres import catalog, progress
from headrace.storage.postgres.database import Transaction
from headrace.storage.postgres.keys import Caller
from headrace.storage.services import Services

router = APIRouter(tags=["jobs"])


class _Asked(NamedTuple):
    kind: JobKind
    model: str
    priority: int
    is_same_model: bool


def _asked(services: Services, caller: Caller, parent: Job, body: Retry) -> _Asked:
    if parent.ended_at is None:
        raise Conflict(f"The job is {parent.status}. It can be retried once it has ended.")
    if parent.plan_key is None or parent.model is None:
        raise Conflict("The job ended before its input was read, so it has no rows to retry. Submit it again.")
    changes = {"priority": parent.priority, **body.model_dump(exclude={"name"}, exclude_none=True)}
    changes["params"] = parent.endpoint.with_own_cap(body.params)
    model = changes["model"] = known_model(services, body.model or parent.model)
    # Its model may have been renamed.
    parent = replace(parent, model=services.settings.model_names().get(parent.model, parent.model))
    kind = parent.kind.retried(parent, changes)
    check_model_does(services, model, parent.endpoint, kind)
    if isinstance(kind, TableKind):
        readers.to_check(services.settings, kind, is_retry=True)
    check_output(services, caller, kind)
    return _Asked(kind, model, changes["priority"], model == parent.model)


@router.post("/jobs/{job_id}/retry")
def retry_job(
    job_id: str,
    caller: CallerDep,
    services: ServicesDep,
    views: ViewsDep,
    repetition: RepetitionDep,
    body: Retry | None = None,
) -> wire_jobs.Job:
    """A new job that keeps this one's whole answers, and runs its other rows again, and any doubtful ones."""
    body = body or Retry()
    parent = catalog.get(services.db, caller, job_id)
    submitted = Submission(services, Caller(parent.owner, caller.admin), repetition, body, job_id)
    if submitted.earlier:
        return views.of(submitted.earlier)
    asked = _asked(services, caller, parent, body)
    # Vectors from two revisions cannot be compared.
    keeps_pin = parent.endpoint.has_one_shape and parent.tally.completed and asked.is_same_model

    def values(tx: Transaction) -> dict[str, Any]:
        catalog.get(tx, caller, job_id, hold=True)
        return {
            "endpoint": parent.endpoint.path,
            "model": asked.model,
            "priority": asked.priority,
            "name": body.name or parent.name,
            "parent_id": job_id,
            "custom_ids": catalog.custom_ids_of(tx, job_id),
            "pin": parent.pin if keeps_pin else None,
            "work_bytes": parent.work_bytes,
            **for_one_run(tx, parent.owner, body, parent.endpoint),
        }

    return views.of(submitted.create(asked.kind, values))


@router.post("/jobs/{job_id}/retry/preview")
def preview_retry(
    job_id: str, caller: CallerDep, services: ServicesDep, body: Retry | None = None
) -> wire_jobs.RetryPreview:
    """How many rows the same request to `/retry` would run. It is checked alike, and nothing runs."""
    body = body or Retry()
    parent = catalog.get(services.db, caller, job_id)
    asked = _asked(services, caller, parent, body)
    if body.reuse:
        check_reuse(services.db, parent.owner, body.reuse, parent.endpoint)
    answer_counts = recorded.answer_counts_of(services, parent)
    least = body.min_confidence or 0
    doubtful = answer_counts.doubtful(least)
    whole = parent.tally.completed - answer_counts.flaws.total()
    hopeless = 0 if parent.kind.keeps_its_input else progress.refused_rows(services.db, job_id)
    warnings = []
    cut_off = answer_counts.flaws[CUT_OFF]
    if cut_off and not asked.kind.allows_longer_answers(parent):
        warnings.append(f"Some answers ({cut_off:,}) were cut off, and may be again. Raise the cap on their tokens.")
    if doubtful and asked.is_same_model and not (body.prompt or body.system):
        warnings.append("The same model is likely to doubt the same rows. Try a larger one, or another prompt.")
    if hopeless:
        warnings.append(f"Some requests ({hopeless:,}) are invalid, and stay so. Mend them, and submit them again.")
    return wire_jobs.RetryPreview(
        rows=parent.total,
        rows_to_run=parent.total - whole - hopeless + doubtful,
        rows_doubtful=doubtful,
        rows_exact=is_counted_exactly(least) and not body.reuse,
        warnings=warnings,
    )
