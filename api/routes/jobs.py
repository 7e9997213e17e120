"""Creating and managing jobs: tables, and batches by the same ids."""

from contextlib import suppress
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Header, Query, Response

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.api.http.exact_json import exact_json
from headrace.api.http.parameters import Id, Limit, RepetitionDep, ViewsDep
from headrace.api.services import retries, submission, table_jobs
from headrace.api.wire import openai as wire
from headrace.api.wire.jobs import Job, RetryPreview
from headrace.api.wire.options import JobForm, RetryChanges
from headrace.base.errors import Unavailable
from headrace.jobs import endpoints
from headrace.jobs.batches.kind import RETRY_OPTIONS
from headrace.jobs.job import Status
from headrace.jobs.option_info import describe_options
from headrace.jobs.options import JobOptions
from headrace.storage import sweep
from headrace.storage.postgres import catalog

router = APIRouter(tags=["jobs"])

InputDigest = Annotated[
    str | None, Header(max_length=255, description="A digest of the input, which the key takes in place of its id.")
]


@router.post("/jobs")
def create_job(
    options: JobOptions,
    caller: CallerDep,
    services: ServicesDep,
    views: ViewsDep,
    repetition: RepetitionDep,
    idempotency_input: InputDigest = None,
) -> Job:
    return views.of(table_jobs.create_job(services, caller, options, repetition, idempotency_input))


@router.post("/jobs/preview")
def preview_job(options: JobOptions, caller: CallerDep, services: ServicesDep) -> dict[str, object]:
    """What was detected, the first prompts, and an estimate. With no prompt, only the columns. Nothing runs."""
    return table_jobs.preview_job(services, caller, options)


async def _changes(body: RetryChanges | None = None) -> endpoints.Body:
    return body.model_dump(exclude_none=True) if body else {}


Changes = Annotated[endpoints.Body, Depends(_changes)]


@router.post("/jobs/{job_id}/retry")
def retry_job(
    job_id: str, changes: Changes, caller: CallerDep, services: ServicesDep, views: ViewsDep, repetition: RepetitionDep
) -> Job:
    """A new job that keeps this job's whole answers, and runs again its other rows and any below `min_confidence`."""
    return views.of(retries.retry_job(services, caller, job_id, changes, repetition))


@router.post("/jobs/{job_id}/retry/preview")
def preview_retry(job_id: str, changes: Changes, caller: CallerDep, services: ServicesDep) -> RetryPreview:
    """How many rows the same request to `/retry` would run. The request is checked, and nothing runs."""
    return retries.preview_retry(services, caller, job_id, changes)


@router.get("/options")
def get_options(_: CallerDep) -> JobForm:
    """Every option of a job, with its type, limits, label and help."""
    options = describe_options()
    return JobForm(
        options=options,
        batch_options=[option.name for option in options if option.name in wire.NewBatch.model_fields],
        batch_retry_options=list(RETRY_OPTIONS),
        cap_fields={path: list(endpoint.cap_fields) for path, endpoint in endpoints.BY_PATH.items()},
    )


@router.get("/jobs")
def list_jobs(
    caller: CallerDep,
    services: ServicesDep,
    views: ViewsDep,
    limit: Limit = 20,
    after: Id = None,
    status: Status | Literal["active"] | None = None,
    model: Annotated[str | None, Query(pattern=r"^[^\x00]*$")] = None,
    name: Annotated[str | None, Query(max_length=1000, description="Any part of it, in any case.")] = None,
) -> wire.Page[Job]:
    model = model and submission.root_model(services, model)
    found = catalog.page(services.db, caller, after, limit + 1, status=status, model=model, name=name or None)
    return wire.Page[Job].of(views.of_many(found, brief=True), limit)


@router.get("/jobs/{job_id}")
def get_job(job_id: str, caller: CallerDep, services: ServicesDep, views: ViewsDep) -> Job:
    return views.of(catalog.get(services.db, caller, job_id))


@router.get("/jobs/{job_id}/request", response_model=dict[str, object])
def get_request(job_id: str, caller: CallerDep, services: ServicesDep) -> Response:
    """The body of `POST /v1/jobs` that would make a table job again. It has no option that is at its default."""
    return exact_json(table_jobs.request_of(catalog.get(services.db, caller, job_id)))


@router.post("/jobs/{job_id}/cancel")
def cancel_job(job_id: str, caller: CallerDep, services: ServicesDep, views: ViewsDep) -> Job:
    return views.of(submission.cancel(services, caller, job_id))


@router.delete("/jobs/{job_id}")
def delete_job(job_id: str, caller: CallerDep, services: ServicesDep) -> wire.Deleted:
    catalog.remove(services.db, catalog.get(services.db, caller, job_id).id)
    with suppress(Unavailable):  # The periodic sweep removes what is left.
        sweep.remove_objects(services, job_id)
    return wire.Deleted(id=job_id, object="job")
