"""Clean-up: expired files and jobs, and objects that no row names. Any number of copies may run it."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import groupby

from headrace.base.errors import Conflict, NotFound
from headrace.base.ids import is_id
from headrace.storage import ownership
from headrace.storage.postgres import catalog, deliveries, files, history, keys
from headrace.storage.postgres.database import Database
from headrace.storage.postgres.tables import files as files_table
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
    born, now = services.db.one("SELECT created_at, now() FROM installation")
    # What predates this database belongs to another, and what is recent may be about to be recorded.
    oldest, newest = born - timedelta(seconds=1), now - timedelta(seconds=services.settings.orphan_seconds)
    for top in (files.FOLDER, catalog.FOLDER):
        for orphans in _orphans(services, top, oldest, newest):
            services.store.delete(orphans)
        for key, upload_id, begun in services.store.unfinished_uploads(top):
            name = key.split("/")[1]
            if oldest <= begun <= newest and is_id(name) and not _in_use(services.db, name):
                with suppress(NotFound):
                    services.store.call("abort_multipart_upload", Key=key, UploadId=upload_id)


def _expire(services: Services) -> None:
    db, retention = services.db, services.settings.retention_seconds
    if retention:
        files.expire_batch_files(db, retention)
    old = """
        SELECT id FROM jobs j WHERE ended_at < now() - make_interval(secs => coalesce(:seconds, retention_seconds))
            AND NOT EXISTS (SELECT FROM files WHERE id IN (j.output_file_id, j.error_file_id) AND NOT deleted)"""
    db.all("UPDATE files SET deleted = true WHERE NOT deleted AND expires_at < now()")
    for job in db.all(old, seconds=retention):
        with suppress(Conflict):
            catalog.remove(db, job.id)
            remove_objects(services, job.id)
    files.purge(db, services.store)
    for upload in db.all("DELETE FROM uploads WHERE expires_at < now() - interval '1 hour' RETURNING *"):
        if upload.status != "completed":
            services.store.delete_under(files.folder(upload.file_id))
    db.all("DELETE FROM sessions WHERE created_at < now() - make_interval(secs => :s)", s=keys.SESSION_SECONDS)
    history.forget_old(db)
    deliveries.forget_old(db, retention or _DELIVERY_SECONDS)
    db.all("DELETE FROM workers WHERE seen_at < now() - interval '1 hour'")


def _orphans(services: Services, top: str, oldest: datetime, newest: datetime) -> Iterator[list[str]]:
    settled = (item for item in services.store.under(top) if oldest <= item.modified <= newest)
    for name, items in groupby(settled, lambda item: item.key.split("/")[1]):
        if is_id(name) and not _in_use(services.db, name):
            named = _named_keys(services.db, name)
            yield [item.key for item in items if item.key not in named]


def _in_use(db: Database, name: str) -> bool:
    """Whether a folder may yet gain objects that will be recorded."""
    statement = """SELECT
        EXISTS (SELECT FROM jobs WHERE id = :id AND ended_at IS NULL)
        OR EXISTS (SELECT FROM uploads WHERE file_id = :id AND status = 'pending')"""
    return bool(db.number(statement, id=name))


def _named_keys(db: Database, name: str) -> set[str]:
    if file := db.first(files_table.select().where(files_table.c.id == name)):
        return {key for key, _ in file.pieces}
    statement = """
        SELECT unnest(ARRAY[plan_key, table_key, outcomes_key, download_key]) FROM jobs WHERE id = :id
        UNION SELECT key FROM segments WHERE job_id = :id"""
    return {key for (key,) in db.all(statement, id=name)}
