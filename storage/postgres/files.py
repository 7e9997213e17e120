"""Files. Each is one or more objects under `files/<id>/`, read end to end."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from headrace.base.errors import NotFound
from headrace.base.ids import is_id
from headrace.storage.postgres.database import Database, Row, Transaction
from headrace.storage.postgres.keys import Caller
from headrace.storage.postgres.tables import files
from headrace.storage.s3.objects import ObjectStore
from headrace.storage.s3.streams import Piece

FOLDER = "files/"


def folder(file_id: str) -> str:
    return f"{FOLDER}{file_id}/"


def content_key(file_id: str) -> str:
    return f"{folder(file_id)}content"


def values(
    file_id: str, owner: str, filename: str, purpose: str, pieces: Sequence[Piece], seconds: int | None
) -> dict[str, Any]:
    """A row for the files table."""
    return {
        "id": file_id,
        "owner": owner,
        "filename": filename,
        "purpose": purpose,
        "pieces": [(piece.key, piece.size) for piece in pieces],
        "bytes": sum(piece.size for piece in pieces),
        "expires_at": sa.func.now() + timedelta(seconds=seconds) if seconds else None,
    }


def add(db: Transaction, row: dict[str, Any]) -> Row:
    return db.one(files.insert().values(row).returning(files))


def _visible(caller: Caller) -> sa.ColumnElement[bool]:
    return sa.and_(
        ~files.c.deleted,
        sa.or_(files.c.expires_at.is_(None), files.c.expires_at > sa.func.now()),
        sa.true() if caller.admin else files.c.owner == caller.owner,
    )


def find(db: Transaction, caller: Caller, file_id: str, *, hold: bool = False) -> Row | None:
    """With `hold`, the file cannot be deleted until the transaction ends."""
    query = files.select().where(files.c.id == file_id, _visible(caller))
    if hold:
        query = query.with_for_update(read=True)
    return db.first(query) if is_id(file_id) else None


def get(db: Transaction, caller: Caller, file_id: str, *, hold: bool = False) -> Row:
    if file := find(db, caller, file_id, hold=hold):
        return file
    raise NotFound(f"No such file: {file_id!r:.100}.", param="file_id")


def page(db: Database, caller: Caller, purpose: str | None, after: str | None, limit: int, order: str) -> list[Row]:
    query = files.select().where(_visible(caller))
    if purpose:
        query = query.where(files.c.purpose == purpose)
    if after:
        query = query.where(files.c.id > after if order == "asc" else files.c.id < after)
    return db.all(query.order_by(files.c.id if order == "asc" else files.c.id.desc()).limit(limit))


def mark_deleted(db: Transaction, file_ids: list[str]) -> None:
    db.all("UPDATE files SET deleted = true WHERE id = ANY(:ids)", ids=file_ids)


def expire_batch_files(db: Transaction, seconds: int) -> None:
    """Give an expiry to those that were stored while the operator asked for none."""
    statement = """
        UPDATE files SET expires_at = created_at + make_interval(secs => :seconds)
        WHERE expires_at IS NULL AND purpose IN ('batch', 'batch_output')"""
    db.all(statement, seconds=seconds)


def purge(db: Database, store: ObjectStore) -> None:
    """Remove the bytes of deleted files. One that a job has yet to read is kept until it has."""
    unused = """
        SELECT id, purpose FROM files f WHERE deleted AND NOT EXISTS (
            SELECT FROM jobs WHERE ended_at IS NULL AND plan_key IS NULL AND input_file_id = f.id)"""
    for file in db.all(unused):
        if file.purpose == "batch_output":
            db.all("UPDATE jobs SET download_key = NULL WHERE starts_with(download_key, :f)", f=folder(file.id))
        store.delete_under(folder(file.id))
        db.all("DELETE FROM files WHERE id = :id", id=file.id)
