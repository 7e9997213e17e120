"""Retrying a job."""

from typing import Annotated

from fastapi import APIRouter, Depends

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.api.http.repetition import RepetitionDep
from headrace.api.http.views import ViewsDep
from headrace.api.services import retries
from headrace.api.wire.jobs import Job, RetryPreview
from headrace.api.wire.options import RetryChanges
from headrace.jobs.endpoints import Body

router = APIRouter(tags=["jobs"])


async def _changes(body: RetryChanges | None = None) -> Body:
    return body.model_dump(exclude_none=True) if body else {}


ChangesDep = Annotated[Body, Depends(_changes)]


@router.post("/jobs/{job_id}/retry")
def retry_job(
    job_id: str,
    caller: CallerDep,
    services: ServicesDep,
    views: ViewsDep,
    repetition: RepetitionDep,
    changes: ChangesDep,
) -> Job:
    """A new job that keeps this job's whole answers, and runs again its other rows and any below `min_confidence`."""
    return views.of(retries.retry_job(services, caller, job_id, changes, repetition))


@router.post("/jobs/{job_id}/retry/preview")
def preview_retry(job_id: str, caller: CallerDep, services: ServicesDep, changes: ChangesDep) -> RetryPreview:
    """How many rows the same request to `/retry` would run. The request is checked, and nothing runs."""
    return retries.preview_retry(services, caller, job_id, changes)
