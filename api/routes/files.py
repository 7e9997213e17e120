"""OpenAI's Files and Uploads, and how much an owner stores."""

import hashlib
from contextlib import suppress
from functools import partial
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.api.http.downloads import attachment, chunks
from headrace.api.http.parameters import Id
from headrace.api.http.uploads import Form, declared_bytes, form_schema, receive_file
from headrace.api.services.quota import storage_full, storage_left
from headrace.api.wire import openai as wire
from headrace.base.errors import BadInput, BadRequest, HeadraceError, TooLarge, Unavailable
from headrace.base.ids import new_id
from headrace.formats.source import Source
from headrace.formats.tables.folders import archive
from headrace.formats.text import Text
from headrace.jobs import endpoints
from headrace.jobs.batches.recognising import Recognised, recognise
from headrace.storage import inputs
from headrace.storage.postgres import files, stored, uploads
from headrace.storage.s3.streams import ObjectWriter, Piece, open_pieces
from headrace.storage.services import Services

router = APIRouter(tags=["files"])

_FOLDER = {
    "type": "string",
    "description": "A folder's name. Each `file` after it has its path as its filename, and all are stored as one zip.",
}


class _FileFields(BaseModel):
    purpose: wire.Purpose
    expires_after: wire.Expiry | None = None


class FileKind(BaseModel):
    """`endpoint` is the one that most lines name, and `endpoints` are all that a batch may have.

    `sheets` are a workbook's visible sheets that may have cells.
    """

    kind: Literal["batch", "table"]
    endpoint: str | None
    endpoints: list[str]
    sheets: list[str]


class OwnersStorage(BaseModel):
    """`bytes` is that of the files and the jobs together, which `max_stored_bytes` limits."""

    owner: str
    bytes: int
    max_stored_bytes: int
    files: int
    file_bytes: int
    jobs: int
    job_bytes: int


class Storage(BaseModel):
    """With no `retention_seconds`, only what asked for an expiry is deleted."""

    object: Literal["list"] = "list"
    data: list[OwnersStorage]
    retention_seconds: int | None


def _fields(form: Form) -> _FileFields:
    given = {key: form.fields.get(f"expires_after[{key}]") for key in ("anchor", "seconds")}
    expiry = {key: value for key, value in given.items() if value}
    try:
        return _FileFields.model_validate({**form.fields, "expires_after": expiry or None})
    except ValidationError as error:
        raise RequestValidationError([{**e, "loc": ("body", *e["loc"])} for e in error.errors()]) from None


def _lifetime(services: Services, purpose: str, expiry: wire.Expiry | None) -> int | None:
    if expiry:
        return expiry.seconds
    return services.settings.retention_seconds if purpose == "batch" else None


def _check_size(services: Services, owner: str, size: int, left: int) -> None:
    limit = services.settings.max_file_bytes
    if size > limit:
        raise TooLarge(f"The file is larger than {limit:,} bytes, the limit (max_file_bytes).", param="file")
    if size > left:
        raise storage_full(services, owner)


@router.post("/files", openapi_extra=form_schema("file", {"folder": _FOLDER}, purpose={"enum": get_args(wire.Purpose)}))
async def create_file(request: Request, caller: CallerDep, services: ServicesDep) -> wire.File:
    left = await run_in_threadpool(storage_left, services, caller.owner)
    check_size = partial(_check_size, services, caller.owner, left=left)
    file_id = new_id("file-")
    writer = ObjectWriter(services.store, files.content_key(file_id), declared_bytes(request))
    async with contextmanager_in_threadpool(writer):
        form = await receive_file(request, "file", writer, check_size, "folder")
        fields = _fields(form)
    seconds = _lifetime(services, fields.purpose, fields.expires_after)
    pieces = [Piece(writer.key, writer.size)]
    file = files.NewFile(file_id, caller.owner, form.filename or "", fields.purpose, pieces, seconds)
    return wire.File.of(await run_in_threadpool(files.add, services.db, file))


@router.get("/files")
def list_files(
    caller: CallerDep,
    services: ServicesDep,
    purpose: Annotated[str | None, Query(pattern=r"^[\w-]*$")] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
    order: Literal["asc", "desc"] = "desc",
    after: Id = None,
) -> wire.Page[wire.File]:
    found = files.page(services.db, caller, purpose, after, limit + 1, order)
    return wire.Page[wire.File].of([wire.File.of(file) for file in found], limit)


@router.get("/files/{file_id}")
def get_file(file_id: str, caller: CallerDep, services: ServicesDep) -> wire.File:
    return wire.File.of(files.get(services.db, caller, file_id))


@router.get("/files/{file_id}/kind")
def get_file_kind(file_id: str, caller: CallerDep, services: ServicesDep) -> FileKind:
    """Whether the file looks like an OpenAI batch or like a table, by its first lines."""
    file = files.get(services.db, caller, file_id)
    (source,) = inputs.sources(services.store, inputs.of_file(file))
    try:
        found = recognise(Text(source.open(), services.settings, size=source.size))
    except BadInput:  # The file is not text.
        found = Recognised(is_batch=False)
    kind: Literal["batch", "table"] = "batch" if found.is_batch else "table"
    return FileKind(kind=kind, endpoint=found.endpoint, endpoints=list(endpoints.BY_PATH), sheets=_sheets(source))


def _sheets(source: Source) -> list[str]:
    file = source.open()
    if file.read(len(archive.MAGIC)) != archive.MAGIC:
        return []
    from headrace.formats.tables.xlsx.sheet_names import sheet_names

    return sheet_names(file)


@router.delete("/files/{file_id}")
def delete_file(file_id: str, caller: CallerDep, services: ServicesDep) -> wire.Deleted:
    files.mark_deleted(services.db, [files.get(services.db, caller, file_id).id])
    with suppress(Unavailable):  # The sweep deletes the bytes if this fails.
        files.purge(services.db, services.store)
    return wire.Deleted(id=file_id, object="file")


@router.get("/files/{file_id}/content", response_class=Response)
def get_file_content(file_id: str, caller: CallerDep, services: ServicesDep) -> Response:
    file = files.get(services.db, caller, file_id)
    content = chunks(open_pieces(services.store, file.pieces))
    return attachment(content, file.filename, "application/octet-stream", file.bytes)


@router.post("/uploads")
def create_upload(body: wire.NewUpload, caller: CallerDep, services: ServicesDep) -> wire.Upload:
    _check_size(services, caller.owner, body.bytes, storage_left(services, caller.owner))
    seconds = _lifetime(services, body.purpose, body.expires_after)
    given = body.model_dump(include={"filename", "purpose", "bytes"})
    return wire.Upload.of(uploads.create(services.db, owner=caller.owner, file_seconds=seconds, **given))


@router.post("/uploads/{upload_id}/parts", openapi_extra=form_schema("data"))
async def add_upload_part(
    upload_id: str, request: Request, caller: CallerDep, services: ServicesDep
) -> wire.UploadPart:
    upload = await run_in_threadpool(uploads.get, services.db, caller, upload_id, "pending")
    # A part whose reply was lost is sent again, so more may arrive than was declared.
    left = min(upload.bytes, 3 * upload.bytes - await run_in_threadpool(uploads.received_bytes, services.db, upload))

    def check_size(size: int) -> None:
        if size > left:
            message = f"The parts hold more than the {upload.bytes} bytes that the upload was declared with."
            raise BadRequest(message, code="size_mismatch", param="data")

    part_id = new_id("part_")
    writer = ObjectWriter(services.store, uploads.part_key(upload, part_id), declared_bytes(request))
    async with contextmanager_in_threadpool(writer):
        await receive_file(request, "data", writer, check_size)
    created_at = await run_in_threadpool(uploads.add_part, services.db, caller, upload_id, part_id, writer.size)
    return wire.UploadPart(id=part_id, created_at=wire.unix(created_at), upload_id=upload_id)


@router.post("/uploads/{upload_id}/complete")
def complete_upload(
    upload_id: str, body: wire.UploadCompletion, caller: CallerDep, services: ServicesDep
) -> wire.Upload:
    upload = uploads.get(services.db, caller, upload_id, "pending", "completed")
    pieces = uploads.pieces(services.db, upload, body.part_ids)
    if body.md5:
        digest = hashlib.md5(usedforsecurity=False)
        for chunk in chunks(open_pieces(services.store, pieces)):
            digest.update(chunk)
        if digest.hexdigest() != body.md5.lower():
            raise BadRequest(f"The parts have the md5 {digest.hexdigest()}.", code="md5_mismatch", param="md5")
    upload, file = uploads.complete(services.db, caller, upload_id, pieces)
    with suppress(HeadraceError):  # The sweep deletes the unused parts if this fails.
        written = {item.key for item in services.store.under(files.folder(file.id))}
        services.store.delete(list(written - {piece.key for piece in file.pieces}))
    return wire.Upload.of(upload).model_copy(update={"file": wire.File.of(file)})


@router.post("/uploads/{upload_id}/cancel")
def cancel_upload(upload_id: str, caller: CallerDep, services: ServicesDep) -> wire.Upload:
    upload = uploads.cancel(services.db, caller, upload_id)
    with suppress(Unavailable):  # The sweep deletes the bytes if this fails.
        services.store.delete_under(files.folder(upload.file_id))
    return wire.Upload.of(upload)


@router.get("/storage")
def get_storage(caller: CallerDep, services: ServicesDep) -> Storage:
    """What you store. An admin gets every owner, the largest first."""
    settings = services.settings
    data = [
        OwnersStorage(
            **each._asdict(), bytes=each.bytes, max_stored_bytes=int(settings.limit(each.owner, "max_stored_bytes"))
        )
        for each in stored.by_owner(services.db, caller.scope) or [stored.Stored(caller.owner)]
    ]
    return Storage(data=data, retention_seconds=settings.retention_seconds)
