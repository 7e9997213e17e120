"""Clean-up: expired files and jobs, and objects that no row names. Any number of coordinators may run it."""

from contextlib import suppress
from datetime import datetime, timedelta
from itertools import groupby

import sqlalchemy as sa

from headrace.base.errors import Conflict, NotFound
from headrace.base.ids import is_id
from headrace.storage import ownership
from headrace.storage.postgres import catalog, deliveries, errands, files, history, keys
from headrace.storage.postgres.database import Database
from headrace.storage.postgres.tables import files as files_table
from headrace.storage.s3.streams import Piece
from headrace.storage.services import Services

_DELIVERY_SECONDS = 30 * 86400


def remove_objects(services: Services, job_id: str) -> None:
    """Delete what a removed job stored."""
    services.store.delete_under(catalog.folder(job_id))
    files.purge(services.db, services.store)


def sweep(services: Services) -> None:
    # The database or the bucket may have been replaced since this process started.
    ownership.claim(services.db, services.store)
    _expire(services)
    # An object older than this database belongs to another, and a recent object may be about to be recorded.
    oldest = services.db.fetch_one(datetime, "SELECT created_at FROM installation") - timedelta(seconds=1)
    newest = services.db.now() - timedelta(seconds=services.settings.orphan_seconds)
    for top in (files.FOLDER, catalog.FOLDER):
        settled = (item.key for item in services.store.under(top) if oldest <= item.modified <= newest)
        for name, found in groupby(settled, _folder_name):
            if _is_finished(services.db, name):
                services.store.delete(sorted(set(found) - _recorded_keys(services.db, name)))
        for key, upload_id, begun in services.store.unfinished_uploads(top):
            if oldest <= begun <= newest and _is_finished(services.db, _folder_name(key)):
                with suppress(NotFound):
                    services.store.call("abort_multipart_upload", Key=key, UploadId=upload_id)


def _expire(services: Services) -> None:
    db, retention = services.db, services.settings.retention_seconds
    files.expire(db, retention)
    old_jobs = """
        SELECT id FROM jobs j WHERE ended_at < now() - make_interval(secs => coalesce(:seconds, retention_seconds))
            AND part_of IS NULL
            AND NOT EXISTS (SELECT FROM files WHERE id IN (j.output_file_id, j.error_file_id) AND NOT deleted)"""
    for job_id in db.fetch(str, old_jobs, seconds=retention):
        with suppress(Conflict):
            catalog.remove(db, job_id)
            remove_objects(services, job_id)
    files.purge(db, services.store)
    old_uploads = "DELETE FROM uploads WHERE expires_at < now() - interval '1 hour' RETURNING file_id, status"
    for file_id, status in db.fetch(tuple[str, str], old_uploads):
        if status != "completed":
            services.store.delete_under(files.folder(file_id))
    keys.forget_old_sessions(db)
    history.forget_old(db)
    errands.forget_old(db)
    deliveries.forget_old(db, retention or _DELIVERY_SECONDS)
    db.execute("DELETE FROM workers WHERE seen_at < now() - interval '1 hour'")


def _folder_name(key: str) -> str:
    return key.split("/")[1]


def _is_finished(db: Database, name: str) -> bool:
    """Whether a folder is a job's or a file's, and can gain no more objects that will be recorded."""
    statement = """SELECT
        EXISTS (SELECT FROM jobs WHERE id = :id AND ended_at IS NULL)
        OR EXISTS (SELECT FROM uploads WHERE file_id = :id AND status = 'pending')"""
    return is_id(name) and not db.fetch_one(bool, statement, id=name)


def _recorded_keys(db: Database, name: str) -> set[str | None]:
    if pieces := db.fetch_first(list[Piece], sa.select(files_table.c.pieces).filter_by(id=name)):
        return {piece.key for piece in pieces}
    statement = """
        SELECT unnest(ARRAY[plan_key, table_key, outcomes_key, download_key]) FROM jobs WHERE id = :id
        UNION SELECT plan_key FROM shards WHERE job_id = :id
        UNION SELECT key FROM segments WHERE job_id = :id"""
    return set(db.fetch(str | None, statement, id=name))
