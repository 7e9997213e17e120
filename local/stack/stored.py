"""What a stack does with its database and bucket. This is slow to import, so the servers start meanwhile."""

from contextlib import closing

from headrace.base.settings import MIB, Settings
from headrace.storage import ownership
from headrace.storage.postgres import schema
from headrace.storage.postgres.database import Database
from headrace.storage.s3.streams import ObjectWriter, open_object
from headrace.storage.services import Services

_JOBS_TO_KEEP = """
    SELECT id FROM jobs job
    -- It has answers, or will have.
    WHERE (status IN ('validating', 'in_progress', 'finalizing', 'completed')
            OR completed > 0 OR EXISTS (SELECT FROM shards WHERE job_id = job.id AND completed > 0))
        -- The caller lacks them, or may want to go on from the limit that stopped the job.
        AND (status = 'expired' OR id <> ALL(:fetched))
        -- They are neither in the caller's own bucket, nor in the results of a retry.
        AND NOT (status = 'completed' AND output_prefix IS NOT NULL)
        AND NOT EXISTS (SELECT FROM jobs WHERE parent_id = job.id AND outcomes_key IS NOT NULL)"""


def prepare(settings: Settings, former_bucket: str | None) -> None:
    """As `headrace migrate`. A run that an earlier release began gets its objects from `former_bucket`."""
    with closing(Services.of(settings, connections=1)) as services:
        db, store = services.db, services.store
        schema.migrate(db)
        store.ensure_bucket()
        if former_bucket and ownership.owner_of(store) is None:
            former = store.of_user(former_bucket)
            for key in (item.key for folder in ownership.folders_of(db) for item in former.under(folder)):
                with open_object(former, key) as source, ObjectWriter(store, key) as copy:
                    while data := source.read(MIB):
                        copy.write(data)
        ownership.claim(db, store)


def jobs_to_keep(database_url: str, fetched: list[str]) -> list[str]:
    """The jobs whose work would be lost with the data folder."""
    with closing(Database(database_url, 1)) as db:
        return db.fetch(str, _JOBS_TO_KEEP, fetched=fetched)
