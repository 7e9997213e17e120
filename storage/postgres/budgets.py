"""Shares a job's `max_total_tokens` among its workers. Each spends only the allowance that it holds here."""

from headrace.storage.postgres.database import Database

# Of rows of `shards`.
SPENT = "sum(input_tokens + output_tokens + guessed_tokens)"
# Of a row of `jobs`: what is neither spent nor held by any worker but `:worker`.
FREE = f"""token_budget - (SELECT coalesce({SPENT}, 0) FROM shards WHERE job_id = jobs.id) - (
    SELECT coalesce(sum(tokens), 0) FROM allowances held
    WHERE job_id = jobs.id AND worker_id <> :worker AND EXISTS (
        SELECT FROM shards WHERE job_id = jobs.id AND status = 'leased' AND worker_id = held.worker_id))"""


def allow(db: Database, job_id: str, worker_id: str, used: int, wanted: int) -> int:
    """Set and return a worker's allowance, which covers the tokens that it has `used` and not yet recorded.

    One that has used more than is free holds that much all the same, so that the others make up for it.
    """
    statement = f"""
        INSERT INTO allowances (job_id, worker_id, tokens)
        SELECT id, :worker, greatest(least(:wanted, {FREE}), :used) FROM jobs WHERE id = :job
        ON CONFLICT (job_id, worker_id) DO UPDATE SET tokens = excluded.tokens RETURNING tokens"""
    with db.transaction() as tx:
        tx.all("SELECT pg_advisory_xact_lock(hashtextextended(:job, 4))", job=job_id)
        held = tx.first(statement, job=job_id, worker=worker_id, used=used, wanted=wanted)
    return held.tokens if held else 0
