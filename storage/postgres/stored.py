"""How much each owner stores."""

from typing import NamedTuple

from headrace.storage.postgres.database import Transaction


class Stored(NamedTuple):
    """An upload that is under way counts among the files, at its declared size."""

    owner: str
    files: int = 0
    file_bytes: int = 0
    jobs: int = 0
    job_bytes: int = 0

    @property
    def bytes(self) -> int:
        return self.file_bytes + self.job_bytes


def by_owner(db: Transaction, owner: str | None = None) -> list[Stored]:
    """What one owner stores, or with no `owner` every owner, the largest first."""
    statement = f"""
        SELECT owner, sum(files)::bigint, sum(file_bytes)::bigint, sum(jobs)::bigint, sum(job_bytes)::bigint FROM (
            SELECT owner, 1 AS files, bytes AS file_bytes, 0 AS jobs, 0 AS job_bytes FROM files WHERE NOT deleted
            UNION ALL SELECT owner, 1, bytes, 0, 0 FROM uploads WHERE status = 'pending' AND expires_at > now()
            UNION ALL SELECT owner, 0, 0, (part_of IS NULL)::int, stored_bytes FROM jobs
        ) held {"WHERE owner = :owner" if owner else ""}
        GROUP BY owner ORDER BY sum(file_bytes + job_bytes) DESC, owner"""
    return db.fetch(Stored, statement, owner=owner)


def bytes_of(db: Transaction, owner: str) -> int:
    return sum(stored.bytes for stored in by_owner(db, owner))
