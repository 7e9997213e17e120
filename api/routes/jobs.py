"""Creating and managing jobs: tables, and batches by the same ids."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.api.http.queries import Id, Limit
from headrace.api.services import submission
from headrace.api.services.job_view import ViewsDep
from headrace.api.services.submission import (
    RepetitionDep,
    Submission,
    check_model_does,
    check_output,
    for_one_run,
    known_model,
)
from headrace.api.services.table_input import check_reuse, input_of
from headrace.api.wire import openai as wire
from headrace.api.wire.jobs import Job
from headrace.api.wire.requests import TableSpec
from headrace.base.errors import BadRequest, Unavailable
from headrace.jobs.job import Status
from headrace.jobs.preview.forecast import History, forecast
from headrace.jobs.preview.reading import Reader, preview
from headrace.jobs.tables.kind import TableKind
from headrace.storage import readers, sweep
from headrace.storage.postgres import catalog, history, replicas
from headrace.storage.postgres.database import Transaction
from headrace.storage.postgres.keys import Caller
from headrace.storage.services import Services

router = APIRouter(tags=["jobs"])

_PREVIEW_SECONDS = 4


def _asked(services: Services, caller: Caller, body: TableSpec) -> TableKind:
    kind = TableKind.asked(body.as_spec(model=known_model(services, body.model)))
    spec = kind.spec
    check_model_does(services, spec.model, spec.endpoint, kind)
    if spec.weighs and services.settings.models[spec.model].engine == "openai":
        message = f"confidence needs the model's own tokens, and '{spec.model}' is on a remote server."
        raise BadRequest(message, param="confidence")
    if spec.reuse:
        check_reuse(services.db, caller.owner, spec.reuse, spec.endpoint)
    check_output(services, caller, kind)
    return kind


@router.post("/jobs")
def create_job(
    body: TableSpec,
    caller: CallerDep,
    services: ServicesDep,
    views: ViewsDep,
    repetition: RepetitionDep,
    idempotency_input: Annotated[
        str | None, Header(max_length=255, description="A digest of the input, which the key takes in place of its id.")
    ] = None,
) -> Job:
    submitted = Submission(services, caller, repetition._replace(input=idempotency_input), body)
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
        named = {"name": body.name} if body.name else {}
        return asked | given.held(tx) | named | for_one_run(tx, caller.owner, body, spec.endpoint)

    return views.of(submitted.create(kind, values))


@router.post("/jobs/preview")
def preview_job(body: TableSpec, caller: CallerDep, services: ServicesDep) -> dict[str, Any]:
    """What was detected, the first prompts, and an estimate. With no prompt, only the columns. Nothing runs."""
    db, settings = services.db, services.settings
    if body.prompt or body.messages or body.audio:
        kind = _asked(services, caller, body)
        spec = kind.spec
        reader = readers.to_count(settings, kind, replicas.context_of(db, spec.model))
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
    name: Annotated[str | None, Query(max_length=1000, description="Any part of it, in any case.")] = None,
) -> wire.Page[Job]:
    model = model and services.settings.model_names().get(model, model)
    found = catalog.page(services.db, caller, after, limit + 1, status=status, model=model, name=name or None)
    return wire.Page[Job].of(views.of_many(found, brief=True), limit)


@router.get("/jobs/{job_id}")
def get_job(job_id: str, caller: CallerDep, services: ServicesDep, views: ViewsDep) -> Job:
    return views.of(catalog.get(services.db, caller, job_id))


@router.post("/jobs/{job_id}/cancel")
def cancel_job(job_id: str, caller: CallerDep, services: ServicesDep, views: ViewsDep) -> Job:
    return views.of(submission.cancel(services, caller, job_id))


@router.delete("/jobs/{job_id}")
def delete_job(job_id: str, caller: CallerDep, services: ServicesDep) -> wire.Deleted:
    catalog.remove(services.db, catalog.get(services.db, caller, job_id).id)
    with suppress(Unavailable):  # The sweep finishes it.
        sweep.remove_objects(services, job_id)
    return wire.Deleted(id=job_id, object="job")
