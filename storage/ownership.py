"""A bucket belongs to one database. Another database would take the bucket's objects for orphans, and delete them."""

import json

from headrace.base import versions
from headrace.base.errors import Misconfigured, NotFound
from headrace.base.ids import is_id
from headrace.storage.postgres import catalog, files
from headrace.storage.postgres.database import Database
from headrace.storage.s3.objects import ObjectStore

MARK = "_headrace.json"
_MOST_MARK_BYTES = 4096
# One folder with objects is enough to show whose the bucket is, but some folders may have lost theirs.
_SAMPLED_FOLDERS = 50
_ADVICE = (
    "Nothing in it was changed. Correct HEADRACE_DATABASE_URL or HEADRACE_S3_*, or give each service its own bucket. "
    "If the database or the bucket was lost for good, run `headrace migrate --take-bucket`."
)


def claim(db: Database, store: ObjectStore) -> None:
    """Raises Misconfigured unless the bucket is this database's. A bucket with no marker object gets one."""
    owner = owner_of(store)
    if owner is None:
        _check_contents(db, store)
        take(db, store)
    elif owner != _id_of(db):
        raise Misconfigured(f"The bucket {store.bucket} belongs to another database. {_ADVICE}")


def take(db: Database, store: ObjectStore) -> None:
    store.put(MARK, json.dumps({"format_version": versions.MARK.version, "database": _id_of(db)}).encode())


def owner_of(store: ObjectStore) -> str | None:
    try:
        mark = json.loads(store.read(MARK, 0, _MOST_MARK_BYTES))
        versions.MARK.check(mark["format_version"])
        return str(mark["database"])
    except NotFound:
        return None
    except (ValueError, LookupError, TypeError):
        raise Misconfigured(f"{MARK} in the bucket {store.bucket} is damaged. {_ADVICE}") from None


def folders_of(db: Database, limit: int | None = None) -> list[str]:
    """The folders in which the database has objects, newest first."""
    statement = """
        SELECT folder || '/' FROM (
            SELECT :jobs || id AS folder, created_at FROM jobs WHERE plan_key IS NOT NULL
            UNION ALL SELECT :files || id, created_at FROM files WHERE NOT deleted
                OR id IN (SELECT input_file_id FROM jobs WHERE ended_at IS NULL AND plan_key IS NULL)
            UNION ALL SELECT :files || file_id, created_at FROM uploads
                WHERE status = 'pending' AND id IN (SELECT upload_id FROM upload_parts)
        ) folders ORDER BY created_at DESC LIMIT :limit"""
    return db.fetch(str, statement, jobs=catalog.FOLDER, files=files.FOLDER, limit=limit)


def _id_of(db: Database) -> str:
    """A database that is restored from a backup has the same id."""
    return db.fetch_one(str, "SELECT id FROM installation")


def _check_contents(db: Database, store: ObjectStore) -> None:
    """Earlier releases wrote no marker, so the objects have to show whose the bucket is."""
    ours = folders_of(db, _SAMPLED_FOLDERS)
    if any(next(store.under(folder), None) for folder in ours):
        return
    if any(is_id(item.key.split("/")[1]) for top in (files.FOLDER, catalog.FOLDER) for item in store.under(top)):
        raise Misconfigured(f"The bucket {store.bucket} holds the files or jobs of another database. {_ADVICE}")
    if ours:
        raise Misconfigured(f"The bucket {store.bucket} holds none of this database's files and jobs. {_ADVICE}")
