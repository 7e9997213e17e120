"""Anthropic's Message Batches."""

from contextlib import suppress
from dataclasses import replace
from typing import Annotated

import fastapi
from fastapi import APIRouter, Depends, Query, Response
from starlette.concurrency import run_in_threadpool

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.api.http.downloads import attachment, chunks
from headrace.api.http.filters import Filters
from headrace.api.http.parameters import Id, RepetitionDep
from headrace.api.http.spooling import Spooled, spooled
from headrace.api.routes.jobs import delete_job
from headrace.api.routes.results import get_results
from headrace.api.services import submission
from headrace.api.services.quota import storage_full, storage_left
from headrace.api.services.submission import Repetition, Submission, check_job
from headrace.api.wire import openai as wire
from headrace.api.wire.anthropic import WINDOW, DeletedMessageBatch, MessageBatch, MessageErrorEnvelope
from headrace.base.errors import BadRequest, Conflict, OverLimit
from headrace.base.ids import new_id
from headrace.formats import jsontext
from headrace.formats.tables.writing import MEDIA_TYPES
from headrace.jobs import endpoints
from headrace.jobs.batches.anthropic.kind import MessageBatchKind
from headrace.jobs.batches.anthropic.reading import MOST_BYTES, check_create
from headrace.jobs.batches.anthropic.writing import reply_to_all
from headrace.jobs.job import Job, NewJob
from headrace.jobs.naming import download_name
from headrace.jobs.records import Result
from headrace.storage import inputs
from headrace.storage.postgres import catalog, files
from headrace.storage.postgres.keys import Caller
from headrace.storage.s3.streams import ObjectWriter, Piece
from headrace.storage.services import Services

router = APIRouter(
    prefix="/messages/batches", tags=["message batches"], responses={"4XX": {"model": MessageErrorEnvelope}}
)

_KIND = MessageBatchKind.name


def _object(required: list[str], **properties: object) -> dict[str, object]:
    return {"type": "object", "properties": properties, "required": required}


_REQUEST = _object(["custom_id", "params"], custom_id={"type": "string"}, params={"type": "object"})
_CREATE = _object(["requests"], requests={"type": "array", "items": _REQUEST}, priority={"type": "integer"})
# FastAPI does not parse this body, so it cannot describe it.
_CREATE_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": _CREATE}}}}


async def _base_url(request: fastapi.Request, services: ServicesDep) -> str:
    """Where the caller reaches this service."""
    if services.settings.public_url:
        return services.settings.public_url.rstrip("/").removesuffix("/v1")
    if "x-stainless-lang" in request.headers:
        # An SDK joins a path to its own base URL, which is right behind any proxy.
        return ""

    def forwarded(name: str, otherwise: str) -> str:
        return request.headers.get(f"x-forwarded-{name}", otherwise).partition(",")[0].strip().rstrip("/")

    scheme, host = forwarded("proto", request.url.scheme), forwarded("host", request.url.netloc)
    return f"{scheme}://{host}{forwarded('prefix', '')}"


BaseUrlDep = Annotated[str, Depends(_base_url)]


@router.post("", openapi_extra=_CREATE_BODY)
async def create_message_batch(
    request: fastapi.Request, caller: CallerDep, services: ServicesDep, repetition: RepetitionDep, base_url: BaseUrlDep
) -> MessageBatch:
    """Up to 100,000 requests, or 256 MiB."""
    async with spooled(request, MOST_BYTES, services.settings.scratch_dir) as body:
        return MessageBatch.of(await run_in_threadpool(_create, services, caller, repetition, body), base_url)


def _create(services: Services, caller: Caller, repetition: Repetition, body: Spooled) -> Job:
    submitted = Submission(services, caller.owner, repetition, [_KIND, {"sha256": body.sha256}])
    if submitted.earlier:
        return submitted.earlier
    if body.size > storage_left(services, caller.owner):
        raise storage_full(services, caller.owner)
    checked = check_create(body.file, services.settings)
    new = NewJob(
        owner=caller.owner,
        kind=MessageBatchKind(len(checked.custom_ids)),
        endpoint=endpoints.BY_PATH[endpoints.MESSAGES],
        model=checked.model,
        priority=checked.priority,
        custom_ids=checked.custom_ids,
        work_bytes=body.size,
        window=WINDOW,
        window_enforced=services.settings.enforce_24h_window,
    )
    check_job(services, caller, new)
    stored = _store(services, caller.owner, body)
    try:
        return submitted.create(replace(new, inputs=inputs.of_file(stored), input_file_id=stored.id), stored)
    except OverLimit:
        # After any other error the job may exist, so the file is left to the sweep.
        services.store.delete_under(files.folder(stored.id))
        raise


def _store(services: Services, owner: str, body: Spooled) -> files.NewFile:
    """The file is deleted from the start, so no list shows it, and it lasts only until its job has read it."""
    file_id = new_id("file-")
    body.file.seek(0)
    with ObjectWriter(services.store, files.content_key(file_id)) as writer:
        for chunk in chunks(body.file):
            writer.write(chunk)
    return files.NewFile(file_id, owner, "requests.json", "batch", [Piece(writer.key, writer.size)], deleted=True)


@router.get("")
def list_message_batches(
    caller: CallerDep,
    services: ServicesDep,
    base_url: BaseUrlDep,
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
    after_id: Id = None,
    before_id: Id = None,
) -> wire.Page[MessageBatch]:
    """Newest first."""
    found = catalog.page(services.db, caller, after_id, limit + 1, before=before_id, kind=_KIND)
    batches = [MessageBatch.of(job, base_url) for job in found]
    return wire.Page[MessageBatch].of(batches, limit, backwards=before_id is not None)


@router.get("/{message_batch_id}")
def get_message_batch(
    message_batch_id: str, caller: CallerDep, services: ServicesDep, base_url: BaseUrlDep
) -> MessageBatch:
    return MessageBatch.of(catalog.get(services.db, caller, message_batch_id, kind=_KIND), base_url)


@router.post("/{message_batch_id}/cancel")
def cancel_message_batch(
    message_batch_id: str, caller: CallerDep, services: ServicesDep, base_url: BaseUrlDep
) -> MessageBatch:
    """A batch whose rows have all run is not cancelled, and ends as usual."""
    with suppress(Conflict):
        return MessageBatch.of(submission.cancel(services, caller, message_batch_id, _KIND), base_url)
    return get_message_batch(message_batch_id, caller, services, base_url)


def _ended(services: Services, caller: Caller, message_batch_id: str) -> Job:
    job = catalog.get(services.db, caller, message_batch_id, kind=_KIND)
    if job.ended_at is None:
        raise BadRequest("The batch has not ended. Wait for it, or cancel it first.", code="batch_not_ended")
    return job


@router.delete("/{message_batch_id}")
def delete_message_batch(message_batch_id: str, caller: CallerDep, services: ServicesDep) -> DeletedMessageBatch:
    delete_job(_ended(services, caller, message_batch_id).id, caller, services)
    return DeletedMessageBatch(id=message_batch_id, message_batch_id=message_batch_id)


@router.get("/{message_batch_id}/results", response_class=Response)
def get_message_batch_results(message_batch_id: str, caller: CallerDep, services: ServicesDep) -> Response:
    """A line for each request, in their order."""
    job = _ended(services, caller, message_batch_id)
    if job.outcomes_key:
        return get_results(job.id, caller, services, Filters())
    assert isinstance(job.kind, MessageBatchKind)
    reply, custom_ids = reply_to_all(job), catalog.custom_ids_of(services.db, job.id) or []
    results = (Result(row, jsontext.dump(custom_id), reply) for row, custom_id in enumerate(custom_ids, 1))
    return attachment(job.kind.as_lines(job, results), download_name(job, "results.jsonl"), MEDIA_TYPES["jsonl"])
