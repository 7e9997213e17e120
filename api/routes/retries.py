"""Retrying a job."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.api.http.repetition import RepetitionDep
from headrace.api.services import retries
from headrace.api.services.job_view import ViewsDep
from headrace.api.wire.jobs import Job, RetryPreview
from headrace.api.wire.options import RetryChanges

router = APIRouter(tags=["jobs"])


async def _changes(body: RetryChanges | None = None) -> dict[str, Any]:
    return body.model_dump(exclude_none=True) if body else {}


ChangesDep = Annotated[dict[str, Any], Depends(_changes)]


@router.post("/jobs/{job_id}/retry")
def retry_job(
    job_id: str,
    caller: CallerDep,
    services: ServicesDep,
    views: ViewsDep,
    repetition: RepetitionDep,
    changes: ChangesDep,
) -> Job:
    """A new job that keeps this one's whole answers, and runs its other rows again, and any doubtful ones."""
    return views.of(retries.retry_job(services, caller, job_id, changes, repetition))


@router.post("/jobs/{job_id}/retry/preview")
def preview_retry(job_id: str, caller: CallerDep, services: ServicesDep, changes: ChangesDep) -> RetryPreview:
    """How many rows the same request to `/retry` would run. It is checked alike, and nothing runs."""
    return retries.preview_retry(services, caller, job_id, changes)
