"""OpenAI's Batches and Models."""

from dataclasses import replace

from fastapi import APIRouter

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.api.http.parameters import Id, Limit, RepetitionDep
from headrace.api.services import submission
from headrace.api.services.submission import Submission, identity_of
from headrace.api.wire import openai as wire
from headrace.base.errors import NotFound
from headrace.jobs import endpoints
from headrace.jobs.batches.kind import BatchKind
from headrace.jobs.job import Job, NewJob
from headrace.jobs.window import window_of
from headrace.storage import inputs
from headrace.storage.postgres import catalog, files, progress
from headrace.storage.services import Services

router = APIRouter(tags=["batches"])


def _view(services: Services, job: Job) -> wire.Batch:
    return wire.Batch.of(job, progress.of_jobs(services.db, [job])[job.id].tally)


@router.post("/batches")
def create_batch(
    body: wire.NewBatch, caller: CallerDep, services: ServicesDep, repetition: RepetitionDep
) -> wire.Batch:
    kind = BatchKind(
        **body.model_dump(include={"input_file_id", "completion_window", "metadata", "skip_invalid_lines"}),
        output_seconds=body.output_expires_after.seconds if body.output_expires_after else None,
        ignored=[name[:100] for name in body.model_extra or ()][:20],
    )
    # As at OpenAI, a missing file fails the batch, and not this request.
    file = files.find(services.db, caller, body.input_file_id)
    new = NewJob(
        owner=caller.owner,
        kind=kind,
        endpoint=endpoints.BY_URL[body.endpoint],
        name=body.name,
        priority=body.priority,
        window=window_of(body.completion_window),
        # The SDK makes everyone send 24h, so that value says nothing about what they want.
        window_enforced=body.completion_window != "24h" or services.settings.enforce_24h_window,
    )
    if file:
        name = body.name or file.filename
        new = replace(new, name=name, inputs=inputs.of_file(file), input_file_id=file.id, work_bytes=file.bytes)
    request = Submission(services, caller.owner, repetition, identity_of(new))
    return _view(services, request.earlier or request.create(new))


@router.get("/batches")
def list_batches(
    caller: CallerDep, services: ServicesDep, limit: Limit = 20, after: Id = None
) -> wire.Page[wire.Batch]:
    found = catalog.page(services.db, caller, after, limit + 1, kind="batch")
    counts = progress.of_jobs(services.db, found)
    return wire.Page[wire.Batch].of([wire.Batch.of(job, counts[job.id].tally) for job in found], limit)


@router.get("/batches/{batch_id}")
def get_batch(batch_id: str, caller: CallerDep, services: ServicesDep) -> wire.Batch:
    return _view(services, catalog.get(services.db, caller, batch_id, kind="batch"))


@router.post("/batches/{batch_id}/cancel")
def cancel_batch(batch_id: str, caller: CallerDep, services: ServicesDep) -> wire.Batch:
    return _view(services, submission.cancel(services, caller, batch_id, "batch"))


@router.get("/models", tags=["models"])
def list_models(_: CallerDep, services: ServicesDep) -> wire.Page[wire.Model]:
    names = services.settings.model_names()
    return wire.Page[wire.Model].of([wire.Model(id=name, root=root) for name, root in names.items()], len(names))


@router.get("/models/{model:path}", tags=["models"])
def get_model(model: str, _: CallerDep, services: ServicesDep) -> wire.Model:
    if model not in services.settings.model_names():
        raise NotFound(f"There is no model {model!r:.100}.", code="model_not_found", param="model")
    return wire.Model(id=model, root=services.settings.model_names()[model])
