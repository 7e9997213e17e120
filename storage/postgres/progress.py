"""How far jobs have come, from their shards and segments."""

from dataclasses import dataclass

from headrace.jobs.job import Job, Status
from headrace.jobs.tally import COUNTERS, Tally
from headrace.storage.postgres.catalog import as_tally
from headrace.storage.postgres.database import Database

_RATE_SECONDS = 60
_CHART_POINTS = 60


@dataclass
class Progress:
    tally: Tally
    leased: int = 0
    rows_per_second: float | None = None


_LIVE = f"""
SELECT j.id, s.*,
    (SELECT jsonb_object_agg(key, rows) FROM (
        SELECT cause.key, sum(value::bigint) AS rows FROM segments, jsonb_each_text(causes) cause
        WHERE job_id = j.id AND failed > 0 GROUP BY cause.key) c) AS causes,
    (SELECT sum(completed + failed) FROM segments
        WHERE job_id = j.id AND fence > 0 AND created_at > now() - interval '{_RATE_SECONDS} s')
    / greatest(least(extract(epoch FROM now() - j.started_at), {_RATE_SECONDS}), 0.1) AS rate
FROM jobs j, LATERAL (
    SELECT count(*) FILTER (WHERE status = 'leased') AS leased,
        {", ".join(f"coalesce(sum({name}), 0)::bigint AS {name}" for name in COUNTERS)}
    FROM shards WHERE job_id = j.id) s
WHERE j.id = ANY(:ids)
"""


def of_jobs(db: Database, jobs: list[Job]) -> dict[str, Progress]:
    progress = {job.id: Progress(job.tally, rows_per_second=_mean_rate(job)) for job in jobs}
    if running := [job.id for job in jobs if job.ended_at is None and job.plan_key]:
        for row in db.all(_LIVE, ids=running):
            progress[row.id] = Progress(as_tally(row), row.leased, float(row.rate) if row.rate else None)
    return progress


def tokens_spent(db: Database, job_id: str) -> int:
    return db.number("SELECT coalesce(sum(input_tokens + output_tokens), 0) FROM shards WHERE job_id = :id", id=job_id)


def _mean_rate(job: Job) -> float | None:
    if job.status != Status.COMPLETED or not (job.started_at and job.finalizing_at):
        return None
    return float(job.total / max((job.finalizing_at - job.started_at).total_seconds(), 0.001))


def throughput(db: Database, job: Job) -> tuple[float, list[float]]:
    """The seconds that each point covers, and the rows a second in each since the job started."""
    if job.started_at is None:
        return 0, []
    end = job.finalizing_at or job.cancelling_at or db.one("SELECT now()").now
    span = max((end - job.started_at).total_seconds(), 0.001)
    # Workers record every few seconds, so narrower points would show only that.
    points = max(1, min(_CHART_POINTS, int(span / 5)))
    statement = """
        SELECT least(floor(extract(epoch FROM created_at - :start) / :step), :last)::int, sum(completed + failed)
        FROM segments WHERE job_id = :id AND fence > 0 GROUP BY 1"""
    step = span / points
    rows = dict(db.all(statement, id=job.id, start=job.started_at, step=step, last=points - 1))
    rates = [float(rows.get(point, 0)) / step for point in range(points)]
    # Rows are recorded in bursts, so each point is blended with its neighbours. The total stays the same.
    padded = [rates[0], *rates, rates[-1]]
    return step, [(padded[n] + 2 * padded[n + 1] + padded[n + 2]) / 4 for n in range(points)]
