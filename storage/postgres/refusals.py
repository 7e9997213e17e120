"""The rows that failed in planning, before any worker saw them. They are in the segments with fence 0."""

from collections import Counter

from headrace.storage.postgres.database import Database


def by_cause(db: Database, job_id: str) -> Counter[str]:
    statement = """
        SELECT cause.key, sum(value::bigint)::bigint FROM segments, jsonb_each_text(causes) cause
        WHERE job_id = :id AND fence = 0 AND failed > 0 GROUP BY cause.key"""
    return Counter(dict(db.fetch(tuple[str, int], statement, id=job_id)))
