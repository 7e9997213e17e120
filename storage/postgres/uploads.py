"""OpenAI's Uploads: a file sent in parts. Each part is an object, so completing an upload copies nothing."""

from datetime import datetime, timedelta

import msgspec
import sqlalchemy as sa

from headrace.base.errors import BadRequest, NotFound
from headrace.base.ids import is_id, new_id
from headrace.storage.postgres import files
from headrace.storage.postgres.database import Database, Transaction
from headrace.storage.postgres.keys import Caller
from headrace.storage.postgres.tables import upload_parts, uploads
from headrace.storage.s3.streams import Piece

# The hour starts again with each part, since a file here may be far larger than OpenAI allows.
_EXPIRY = sa.func.now() + timedelta(hours=1)


class Upload(msgspec.Struct, frozen=True):
    """`file_id` and `file_seconds` are the id and the lifetime of the file that the upload becomes."""

    id: str
    owner: str
    filename: str
    purpose: str
    bytes: int
    status: str
    file_id: str
    file_seconds: int | None
    created_at: datetime
    expires_at: datetime
    is_overdue: bool = False


def create(db: Database, **values: object) -> Upload:
    ids = {"id": new_id("upload_"), "file_id": new_id("file-")}
    return db.fetch_one(Upload, uploads.insert().values(**ids, **values, expires_at=_EXPIRY).returning(uploads))


def get(db: Transaction, caller: Caller, upload_id: str, *allowed: str) -> Upload:
    """An upload whose status is one of `allowed`, locked until the transaction ends."""
    is_overdue = (uploads.c.expires_at < sa.func.now()).label("is_overdue")
    query = sa.select(uploads, is_overdue).where(uploads.c.id == upload_id).with_for_update(key_share=True)
    upload = db.fetch_first(Upload, query) if is_id(upload_id) else None
    if upload is None or not caller.sees(upload.owner):
        raise NotFound(f"No such upload: {upload_id!r:.100}.", param="upload_id")
    status = "expired" if upload.status == "pending" and upload.is_overdue else upload.status
    if status not in allowed:
        raise BadRequest(f"The upload is {status}.", code="upload_not_pending", param="upload_id")
    return upload


def part_key(upload: Upload, part_id: str) -> str:
    return files.folder(upload.file_id) + part_id


def received_bytes(db: Transaction, upload: Upload) -> int:
    return db.number("SELECT coalesce(sum(bytes), 0) FROM upload_parts WHERE upload_id = :id", id=upload.id)


def add_part(db: Database, caller: Caller, upload_id: str, part_id: str, size: int) -> datetime:
    """Record a part that is stored, and return its time of creation."""
    with db.transaction() as tx:
        get(tx, caller, upload_id, "pending")
        tx.execute(uploads.update().where(uploads.c.id == upload_id).values(expires_at=_EXPIRY))
        part = upload_parts.insert().values(id=part_id, upload_id=upload_id, bytes=size)
        return tx.fetch_one(datetime, part.returning(upload_parts.c.created_at))


def pieces(db: Transaction, upload: Upload, part_ids: list[str]) -> list[Piece]:
    sizes = dict(db.fetch(tuple[str, int], "SELECT id, bytes FROM upload_parts WHERE upload_id = :id", id=upload.id))
    for part_id in part_ids:
        if part_id not in sizes:
            raise BadRequest(f"The upload has no part {part_id!r:.100}.", param="part_ids")
    if len(set(part_ids)) < len(part_ids):
        raise BadRequest("A part is listed twice.", param="part_ids")
    total = sum(sizes[part_id] for part_id in part_ids)
    if total != upload.bytes:
        message = f"The parts hold {total} bytes, but the upload was declared with {upload.bytes}."
        raise BadRequest(message, code="size_mismatch", param="part_ids")
    return [Piece(part_key(upload, part_id), sizes[part_id]) for part_id in part_ids]


def complete(db: Database, caller: Caller, upload_id: str, chosen: list[Piece]) -> tuple[Upload, files.File]:
    """Make the file. Completing again gives the same file, in case the first reply was lost."""
    with db.transaction() as tx:
        upload = get(tx, caller, upload_id, "pending", "completed")
        if upload.status == "completed":
            return upload, files.get(tx, caller, upload.file_id)
        file = files.NewFile(upload.file_id, upload.owner, upload.filename, upload.purpose, chosen, upload.file_seconds)
        return _end(tx, upload_id, "completed"), files.add(tx, file)


def cancel(db: Database, caller: Caller, upload_id: str) -> Upload:
    with db.transaction() as tx:
        get(tx, caller, upload_id, "pending", "cancelled", "expired")
        return _end(tx, upload_id, "cancelled")


def _end(tx: Transaction, upload_id: str, status: str) -> Upload:
    ending = uploads.update().where(uploads.c.id == upload_id).values(status=status)
    return tx.fetch_one(Upload, ending.returning(uploads))
