"""Shares a job's `max_total_tokens` among its workers. A worker spends only the allowance that it holds."""

from headrace.storage.postgres.database import Database, Lock

# SQL over rows of `shards`: the tokens that count against the budget.
SPENT = "sum(input_tokens + output_tokens + guessed_tokens)"
# SQL on a row of `jobs`: the tokens that are neither spent nor held by a worker other than `:worker`.
FREE = f"""token_budget - (SELECT coalesce({SPENT}, 0) FROM shards WHERE job_id = jobs.id) - (
    SELECT coalesce(sum(tokens), 0) FROM allowances held
    WHERE job_id = jobs.id AND worker_id <> :worker AND EXISTS (
        SELECT FROM shards WHERE job_id = jobs.id AND status = 'leased' AND worker_id = held.worker_id))"""


def allow(db: Database, job_id: str, worker_id: str, used: int, wanted: int) -> int:
    """Set and return a worker's allowance, which covers the tokens that it has `used` and not yet recorded.

    A worker that has used more than is free still holds all that it used, so that the other workers get less.
    """
    statement = f"""
        INSERT INTO allowances (job_id, worker_id, tokens)
        SELECT id, :worker, greatest(least(:wanted, {FREE}), :used) FROM jobs WHERE id = :job
        ON CONFLICT (job_id, worker_id) DO UPDATE SET tokens = excluded.tokens RETURNING tokens"""
    with db.transaction() as tx:
        tx.lock(Lock.BUDGET, job_id)
        return tx.fetch_first(int, statement, job=job_id, worker=worker_id, used=used, wanted=wanted) or 0
