"""Creating and managing jobs: tables, and batches by the same ids."""

from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from fastapi import APIRouter, Query

from headrace.api import submission, wire
from headrace.api.access import CallerDep, ServicesDep
from headrace.api.job_view import ViewsDep
from headrace.api.queries import Id, Limit
from headrace.api.submission import RepetitionDep, Submission, check_model_does, known_model
from headrace.api.table_input import check_reuse, input_of
from headrace.api.wire_jobs import Job
from headrace.api.wire_requests import Retry, TableSpec
from headrace.base.errors import BadRequest, Conflict, Unavailable
from headrace.jobs.endpoints import Endpoint
from headrace.jobs.forecast import History, forecast
from headrace.jobs.job import JobKind, Status
from headrace.jobs.tables.kind import TableKind
from headrace.jobs.tables.preview import Reader, preview
from headrace.jobs.window import window_of
from headrace.storage import inputs, readers, sweep
from headrace.storage.postgres import catalog, history, seats
from headrace.storage.postgres.database import Transaction
from headrace.storage.postgres.keys import Caller
from headrace.storage.services import Services

router = APIRouter(tags=["jobs"])

_PREVIEW_SECONDS = 4


def _check_output(services: Services, caller: Caller, kind: JobKind) -> None:
    if kind.output_uri is not None:
        inputs.check_output(services.store, services.settings, caller, kind.output_uri)


def _asked(services: Services, caller: Caller, body: TableSpec) -> TableKind:
    kind = TableKind.asked(body.as_spec(model=known_model(services, body.model)))
    spec = kind.spec
    check_model_does(services, spec.model, spec.endpoint, kind)
    if spec.weighs and services.settings.models[spec.model].engine == "openai":
        message = f"confidence needs the model's own tokens, and '{spec.model}' is on a remote server."
        raise BadRequest(message, param="confidence")
    if spec.reuse:
        check_reuse(services.db, caller.owner, spec.reuse, spec.endpoint)
    _check_output(services, caller, kind)
    return kind


def _for_one_run(tx: Transaction, owner: str, body: TableSpec | Retry, endpoint: Endpoint) -> dict[str, Any]:
    """A job's columns for what a retry does not inherit."""
    values: dict[str, Any] = {"reuse_id": body.reuse, "token_budget": body.max_total_tokens}
    if body.reuse:
        check_reuse(tx, owner, body.reuse, endpoint)
    if body.completion_window:
        values |= {"expires_at": sa.func.now() + window_of(body.completion_window), "window_enforced": True}
    return values


@router.post("/jobs")
def create_job(
    body: TableSpec, caller: CallerDep, services: ServicesDep, views: ViewsDep, repetition: RepetitionDep
) -> Job:
    submitted = Submission(services, caller, repetition, body)
    if submitted.earlier:
        return views.of(submitted.earlier)
    kind = _asked(services, caller, body)
    spec, reader = kind.spec, readers.to_check(services.settings, kind)
    given = input_of(services, caller, spec)
    if given.is_ready:
        # Most mistakes show in the first rows, and are best heard now.
        preview(given.open(), spec, services.settings, 0, reader)

    def values(tx: Transaction) -> dict[str, Any]:
        asked = {"endpoint": spec.endpoint.path, "model": spec.model, "priority": body.priority}
        return asked | given.held(tx) | _for_one_run(tx, caller.owner, body, spec.endpoint)

    return views.of(submitted.create(kind, values))


@router.post("/jobs/preview")
def preview_job(body: TableSpec, caller: CallerDep, services: ServicesDep) -> dict[str, Any]:
    """What was detected, the first prompts, and an estimate. With no prompt, only the columns. Nothing runs."""
    db, settings = services.db, services.settings
    if body.prompt or body.messages or body.audio:
        kind = _asked(services, caller, body)
        spec = kind.spec
        reader = readers.to_count(settings, kind, seats.context_of(db, spec.model))
        past = history.of_model(db, caller, spec.model, settings.models[spec.model].base or spec.model)
    else:
        spec = TableSpec(input=body.input, model=body.model, read=body.read).as_spec()
        reader, past = Reader(), History()
    seconds = _PREVIEW_SECONDS if reader.tokenizer else _PREVIEW_SECONDS / 2
    seen = preview(input_of(services, caller, spec).open(), spec, settings, seconds, reader)
    seen["estimate"] |= forecast(spec, seen["estimate"], past)
    return seen


@router.get("/jobs")
def list_jobs(
    caller: CallerDep,
    services: ServicesDep,
    views: ViewsDep,
    limit: Limit = 20,
    after: Id = None,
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
    """A new job that keeps this one's whole answers, and runs its other rows again, and any doubtful ones."""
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
    if isinstance(kind, TableKind):
        readers.to_check(services.settings, kind, is_retry=True)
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
            "custom_ids": catalog.custom_ids_of(tx, job_id),
            "pin": parent.pin if keeps_pin else None,
            "work_bytes": parent.work_bytes,
            **_for_one_run(tx, parent.owner, body, parent.endpoint),
        }

    return views.of(submitted.create(kind, values))


@router.delete("/jobs/{job_id}")
def delete_job(job_id: str, caller: CallerDep, services: ServicesDep) -> wire.Deleted:
    catalog.remove(services.db, catalog.get(services.db, caller, job_id).id)
    with suppress(Unavailable):  # The sweep finishes it.
        sweep.remove_objects(services, job_id)
    return wire.Deleted(id=job_id, object="job")
