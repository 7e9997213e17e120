"""OpenAI's Files. A file is one or more objects under `files/<id>/`, read end to end."""

from datetime import datetime, timedelta

import msgspec
import sqlalchemy as sa

from headrace.base.errors import NotFound
from headrace.base.ids import is_id
from headrace.storage.postgres.database import Database, Transaction
from headrace.storage.postgres.keys import Caller
from headrace.storage.postgres.tables import files
from headrace.storage.s3.objects import ObjectStore
from headrace.storage.s3.streams import Piece

FOLDER = "files/"


class NewFile(msgspec.Struct, frozen=True):
    id: str
    owner: str
    filename: str
    purpose: str
    pieces: list[Piece]
    seconds: int | None = None
    deleted: bool = False


class File(msgspec.Struct, frozen=True):
    id: str
    filename: str
    purpose: str
    bytes: int
    pieces: list[Piece]
    created_at: datetime
    expires_at: datetime | None


def folder(file_id: str) -> str:
    return f"{FOLDER}{file_id}/"


def content_key(file_id: str) -> str:
    return f"{folder(file_id)}content"


def add(db: Transaction, file: NewFile) -> File:
    adding = files.insert().values(
        id=file.id,
        owner=file.owner,
        filename=file.filename,
        purpose=file.purpose,
        pieces=[(piece.key, piece.size) for piece in file.pieces],
        bytes=sum(piece.size for piece in file.pieces),
        expires_at=sa.func.now() + timedelta(seconds=file.seconds) if file.seconds else None,
        deleted=file.deleted,
    )
    return db.fetch_one(File, adding.returning(files))


def _visible(caller: Caller) -> sa.ColumnElement[bool]:
    return sa.and_(
        ~files.c.deleted,
        sa.or_(files.c.expires_at.is_(None), files.c.expires_at > sa.func.now()),
        sa.true() if caller.admin else files.c.owner == caller.owner,
    )


def find(db: Transaction, caller: Caller, file_id: str, *, hold: bool = False) -> File | None:
    """With `hold`, the file cannot be deleted until the transaction ends."""
    query = files.select().where(files.c.id == file_id, _visible(caller))
    if hold:
        query = query.with_for_update(read=True)
    return db.fetch_first(File, query) if is_id(file_id) else None


def get(db: Transaction, caller: Caller, file_id: str, *, hold: bool = False) -> File:
    if file := find(db, caller, file_id, hold=hold):
        return file
    raise NotFound(f"No such file: {file_id!r:.100}.", param="file_id")


def page(db: Database, caller: Caller, purpose: str | None, after: str | None, limit: int, order: str) -> list[File]:
    is_ascending = order == "asc"
    query = files.select().where(_visible(caller)).order_by(files.c.id if is_ascending else files.c.id.desc())
    if purpose:
        query = query.where(files.c.purpose == purpose)
    if after:
        query = query.where(files.c.id > after if is_ascending else files.c.id < after)
    return db.fetch(File, query.limit(limit))


def mark_deleted(db: Transaction, file_ids: list[str]) -> None:
    db.execute("UPDATE files SET deleted = true WHERE id = ANY(:ids)", ids=file_ids)


def expire(db: Transaction, retention_seconds: int | None) -> None:
    """Mark expired files as deleted. Batch files that were stored before the operator set a retention get it too."""
    if retention_seconds:
        statement = """
            UPDATE files SET expires_at = created_at + make_interval(secs => :seconds)
            WHERE expires_at IS NULL AND purpose IN ('batch', 'batch_output')"""
        db.execute(statement, seconds=retention_seconds)
    db.execute("UPDATE files SET deleted = true WHERE NOT deleted AND expires_at < now()")


def purge(db: Database, store: ObjectStore) -> None:
    """Remove the bytes of deleted files, except a file that a job has yet to read."""
    unused = """
        SELECT id, purpose FROM files f WHERE deleted AND NOT EXISTS (
            SELECT FROM jobs WHERE ended_at IS NULL AND plan_key IS NULL AND input_file_id = f.id)"""
    for file_id, purpose in db.fetch(tuple[str, str], unused):
        if purpose == "batch_output":
            db.execute("UPDATE jobs SET download_key = NULL WHERE starts_with(download_key, :f)", f=folder(file_id))
        store.delete_under(folder(file_id))
        db.execute("DELETE FROM files WHERE id = :id", id=file_id)
