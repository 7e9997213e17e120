"""The account of who ran what. A day is a day in UTC."""

from datetime import date
from typing import NamedTuple

from headrace.storage.postgres.database import Database, Transaction

_TODAY = "(now() AT TIME ZONE 'UTC')::date"
_STRIPES = 8
_SUMMED = ("rows", "input_tokens", "cached_tokens", "output_tokens")


class Usage(NamedTuple):
    owner: str
    model: str
    jobs: int
    rows: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int


# SQL for the statement that records a segment, so that the two commit together or not at all.
# `added` has the segment if it is new, and the parameters are its counters. A proxy's work goes to the job it serves.
ADD_SEGMENT = f"""
INSERT INTO usage (job_id, model, day, stripe, owner, {", ".join(_SUMMED)})
SELECT coalesce(part_of, id), model, {_TODAY}, pg_backend_pid() % {_STRIPES}, owner,
    new_rows, :input_tokens, :cached_tokens, :output_tokens
FROM added JOIN jobs ON jobs.id = added.job_id
ON CONFLICT (job_id, model, day, stripe)
DO UPDATE SET {", ".join(f"{name} = usage.{name} + excluded.{name}" for name in _SUMMED)}"""


def note_ended(tx: Transaction, job_id: str) -> None:
    """A job that ran no rows counts as a job on the day that it ends."""
    statement = f"""
        INSERT INTO usage (job_id, model, day, stripe, owner) SELECT id, model, {_TODAY}, 0, owner FROM jobs
        WHERE id = :id AND model IS NOT NULL AND part_of IS NULL
            AND NOT EXISTS (SELECT FROM usage WHERE job_id = :id AND model = jobs.model)"""
    tx.execute(statement, id=job_id)


def forget(tx: Transaction, job_id: str) -> None:
    """For a job that starts afresh, whose rows would otherwise count twice."""
    tx.execute("DELETE FROM usage WHERE job_id = :id", id=job_id)


def between(db: Database, since: date | None, until: date | None, owner: str | None) -> list[Usage]:
    """Both days are included. With no `owner`, every owner's."""
    statement = f"""
        SELECT owner, model, count(DISTINCT job_id) AS jobs,
            {", ".join(f"sum({name})::bigint AS {name}" for name in _SUMMED)}
        FROM usage WHERE day BETWEEN :since AND :until AND (CAST(:owner AS text) IS NULL OR owner = :owner)
        GROUP BY owner, model ORDER BY owner, model"""
    return db.fetch(Usage, statement, since=since or date.min, until=until or date.max, owner=owner)
