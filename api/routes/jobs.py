"""Creating and managing jobs: tables, and batches by the same ids."""

from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query

from headrace.api import submission, wire
from headrace.api.access import CallerDep, ServicesDep
from headrace.api.job_view import ViewsDep
from headrace.api.submission import RepetitionDep, Submission, check_model_does, known_model
from headrace.api.wire_jobs import Job
from headrace.api.wire_requests import Retry, TableSpec
from headrace.base.errors import BadRequest, Conflict, NotFound, Unavailable
from headrace.base.ids import ID_PATTERN
from headrace.jobs.job import JobKind, Status
from headrace.jobs.tables.kind import TableKind
from headrace.jobs.tables.preview import preview
from headrace.storage import inputs, sweep
from headrace.storage.postgres import catalog, files
from headrace.storage.postgres.database import Transaction
from headrace.storage.postgres.keys import Caller
from headrace.storage.services import Services

router = APIRouter(tags=["jobs"])

_PREVIEW_SECONDS = 2


def _inputs(services: Services, caller: Caller, spec: TableSpec) -> tuple[str, list[inputs.Stored]]:
    """The input's name, and its files."""
    given = spec.input
    if given.startswith(inputs.HUB):
        inputs.check_dataset(services.settings, caller, given)
        return given, inputs.of_dataset(given, spec.as_spec().read)
    if "://" in given:
        return given, inputs.of_uri(services.store, services.settings, caller, given)
    try:
        file = files.get(services.db, caller, given)
    except NotFound as error:
        raise BadRequest(f"{error.message} Give a file's id, or an s3:// or hf:// address.", param="input") from None
    return file.filename, inputs.of_file(file)


def _check_output(services: Services, caller: Caller, kind: JobKind) -> None:
    if kind.output_uri is not None:
        inputs.check_output(services.store, services.settings, caller, kind.output_uri)


def _asked(services: Services, caller: Caller, body: TableSpec) -> TableKind:
    kind = TableKind.asked(body.as_spec(model=known_model(services, body.model)))
    check_model_does(services, kind.spec.model, kind.spec.endpoint, kind)
    _check_output(services, caller, kind)
    return kind


@router.post("/jobs")
def create_job(
    body: TableSpec, caller: CallerDep, services: ServicesDep, views: ViewsDep, repetition: RepetitionDep
) -> Job:
    submitted = Submission(services, caller, repetition, body)
    if submitted.earlier:
        return views.of(submitted.earlier)
    kind = _asked(services, caller, body)
    name, stored = _inputs(services, caller, body)
    sources = inputs.sources(services.store, stored)
    # Most mistakes show in the first rows, and are best heard now.
    preview(sources, kind.spec, services.settings, 0)

    def values(tx: Transaction) -> dict[str, Any]:
        return {
            "endpoint": kind.spec.endpoint.path,
            "model": kind.spec.model,
            "priority": body.priority,
            "name": name,
            "inputs": stored,
            "input_file_id": None if stored[0].bucket else files.get(tx, caller, body.input, hold=True).id,
            "work_bytes": sum(source.size for source in sources),
        }

    return views.of(submitted.create(kind, values))


@router.post("/jobs/preview")
def preview_job(body: TableSpec, caller: CallerDep, services: ServicesDep) -> dict[str, Any]:
    """What was detected, the first prompts, and an estimate. With no prompt, only the columns. Nothing runs."""
    if body.prompt or body.messages or body.audio:
        spec = _asked(services, caller, body).spec
    else:
        spec = TableSpec(input=body.input, model=body.model, read=body.read).as_spec()
    _, stored = _inputs(services, caller, body)
    return preview(inputs.sources(services.store, stored), spec, services.settings, _PREVIEW_SECONDS)


@router.get("/jobs")
def list_jobs(
    caller: CallerDep,
    services: ServicesDep,
    views: ViewsDep,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
    after: Annotated[str | None, Query(pattern=ID_PATTERN)] = None,
    status: Status | Literal["active"] | None = None,
    model: Annotated[str | None, Query(pattern=r"^[^\x00]*$")] = None,
) -> wire.Page[Job]:
    model = model and services.settings.model_names().get(model, model)
    found = catalog.page(services.db, caller, after, limit + 1, status=status, model=model)
    return wire.Page[Job].of(views.of_many(found, brief=True), limit)


@router.get("/jobs/{job_id}")
def get_job(job_id: str, caller: CallerDep, services: ServicesDep, views: ViewsDep) -> Job:
    return views.of(catalog.get(services.db, caller, job_id))


@router.post("/jobs/{job_id}/cancel")
def cancel_job(job_id: str, caller: CallerDep, services: ServicesDep, views: ViewsDep) -> Job:
    return views.of(submission.cancel(services, caller, job_id))


@router.post("/jobs/{job_id}/retry")
def retry_job(
    job_id: str,
    caller: CallerDep,
    services: ServicesDep,
    views: ViewsDep,
    repetition: RepetitionDep,
    body: Retry | None = None,
) -> Job:
    """A new job that keeps this one's whole answers, and runs its other rows again."""
    body = body or Retry()
    parent = catalog.get(services.db, caller, job_id)
    submitted = Submission(services, Caller(parent.owner, caller.admin), repetition, body, job_id)
    if submitted.earlier:
        return views.of(submitted.earlier)
    if parent.ended_at is None:
        raise Conflict(f"The job is {parent.status}. It can be retried once it has ended.")
    if parent.plan_key is None or parent.model is None:
        raise Conflict("The job ended before its input was read, so it has no rows to retry. Submit it again.")
    changes = {"priority": parent.priority, **body.model_dump(exclude_none=True)}
    changes["model"] = known_model(services, body.model or parent.model)
    # Its model may have been renamed.
    parent = replace(parent, model=services.settings.model_names().get(parent.model, parent.model))
    kind = parent.kind.retried(parent, changes)
    check_model_does(services, changes["model"], parent.endpoint, kind)
    # Vectors from two revisions cannot be compared.
    keeps_pin = parent.endpoint.has_one_shape and parent.tally.completed and changes["model"] == parent.model
    _check_output(services, caller, kind)

    def values(tx: Transaction) -> dict[str, Any]:
        catalog.get(tx, caller, job_id, hold=True)
        return {
            "endpoint": parent.endpoint.path,
            "model": changes["model"],
            "priority": changes["priority"],
            "name": parent.name,
            "parent_id": job_id,
            "pin": parent.pin if keeps_pin else None,
            "work_bytes": parent.work_bytes,
        }

    return views.of(submitted.create(kind, values))


@router.delete("/jobs/{job_id}")
def delete_job(job_id: str, caller: CallerDep, services: ServicesDep) -> wire.Deleted:
    catalog.remove(services.db, catalog.get(services.db, caller, job_id).id)
    with suppress(Unavailable):  # The sweep finishes it.
        sweep.remove_objects(services, job_id)
    return wire.Deleted(id=job_id, object="job")
