"""How far jobs have come, from their shards and segments."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

import msgspec

from headrace.jobs.job import Job, Status
from headrace.jobs.outcomes.tally import COUNTERS, Tally
from headrace.storage.postgres.database import Database

RATE_SECONDS = 60
# Workers record every five seconds, and a job with long answers less often.
_STALL_SECONDS = 15
_CHART_POINTS = 60
_SUMS = ", ".join(f"'{name}', coalesce(sum({name}), 0)" for name in COUNTERS)
# SQL over rows of `shards`: the sum of each counter, as one JSON object.
COUNTER_SUMS = f"json_build_object({_SUMS})"


@dataclass
class Progress:
    """`stalled_seconds` is the time since the job's last recorded rows, if that is longer than usual."""

    tally: Tally
    leased: int = 0
    rows_per_second: float | None = None
    had_rows_lately: bool = False
    stalled_seconds: float | None = None


class _Live(msgspec.Struct, frozen=True):
    """An unfinished job's figures. Workers recorded `recent_rows` in the last `seconds`, at most `gap` apart."""

    id: str
    counters: dict[str, int]
    causes: dict[str, int] | None
    leased: int
    recent_rows: int
    seconds: float
    gap: float
    silent_seconds: float | None


# A segment with fence 0 holds known answers, which no worker ran.
_LIVE = f"""
SELECT j.id, s.*, lately.*, extract(epoch FROM now() - since)::float AS seconds,
    (SELECT jsonb_object_agg(key, rows) FROM (
        SELECT cause.key, sum(value::bigint) AS rows FROM segments, jsonb_each_text(causes) cause
        WHERE job_id = j.id AND failed > 0 GROUP BY cause.key) c) AS causes,
    (SELECT extract(epoch FROM now() - greatest(began, max(created_at)))::float
        FROM segments WHERE job_id = j.id) AS silent_seconds
FROM jobs j, greatest(j.started_at, j.resumed_at) began, greatest(began, now() - interval '{RATE_SECONDS} s') since,
LATERAL (
    SELECT greatest(began, max(created_at)) AS at FROM segments WHERE job_id = j.id AND created_at <= since) earlier,
LATERAL (
    SELECT count(*) FILTER (WHERE status = 'leased') AS leased, {COUNTER_SUMS} AS counters
    FROM shards WHERE job_id = j.id) s,
LATERAL (
    SELECT coalesce(sum(rows), 0)::bigint AS recent_rows, coalesce(extract(epoch FROM max(gap)), 0)::float AS gap
    FROM (
        SELECT completed + failed AS rows, created_at - lag(created_at, 1, earlier.at) OVER (ORDER BY created_at) AS gap
        FROM segments WHERE job_id = j.id AND fence > 0 AND created_at > since) recent) lately
WHERE j.id = ANY(:ids)
"""


def of_jobs(db: Database, jobs: list[Job]) -> dict[str, Progress]:
    unended = [job.id for job in jobs if job.ended_at is None and job.total]
    live = {row.id: row for row in db.fetch(_Live, _LIVE, ids=unended)} if unended else {}
    return {job.id: _progress(job, live.get(job.id)) for job in jobs}


def _progress(job: Job, live: _Live | None) -> Progress:
    tally = job.tally if live is None else Tally(**live.counters, causes=Counter(live.causes))
    if live is None or job.status != Status.IN_PROGRESS:
        return Progress(tally, rows_per_second=_mean_rate(job, tally))
    progress = Progress(tally, live.leased, had_rows_lately=live.recent_rows > 0)
    if job.round_ended_at:
        return progress
    if job.started_at and live.silent_seconds and live.silent_seconds > max(_STALL_SECONDS, 2 * live.gap):
        progress.stalled_seconds = live.silent_seconds
    elif live.recent_rows:
        progress.rows_per_second = live.recent_rows / max(_seconds_recorded(live), 0.1)
    return progress


def _seconds_recorded(live: _Live) -> float:
    """The work since the latest segment is yet to be recorded.

    A whole minute's segments make up for that with work from before the minute. A shorter span has no such work.
    """
    if live.seconds >= RATE_SECONDS:
        return live.seconds
    return live.seconds - min(live.silent_seconds or 0, live.gap)


def _stopped_at(job: Job) -> datetime | None:
    return job.finalizing_at or job.cancelling_at or job.ended_at


def _mean_rate(job: Job, tally: Tally) -> float | None:
    """Rows a second over the whole job, counting only the rows that workers ran."""
    ran, stopped_at = tally.rows - tally.not_run - job.known, _stopped_at(job)
    if not (ran and job.started_at and stopped_at):
        return None
    return ran / max((stopped_at - job.started_at).total_seconds(), 0.001)


def throughput(db: Database, job: Job) -> tuple[float, list[float]]:
    """The seconds that each point covers, and the rows a second in each since the job started."""
    if job.started_at is None:
        return 0, []
    end = _stopped_at(job) or db.now()
    span = max((end - job.started_at).total_seconds(), 0.001)
    # Workers record every few seconds, so narrower points would show only those bursts.
    points = max(1, min(_CHART_POINTS, int(span / 5)))
    statement = """
        SELECT least(floor(extract(epoch FROM created_at - :start) / :step), :last)::int,
            sum(completed + failed)::bigint
        FROM segments WHERE job_id = :id AND fence > 0 GROUP BY 1"""
    step = span / points
    rows = dict(db.fetch(tuple[int, int], statement, id=job.id, start=job.started_at, step=step, last=points - 1))
    rates = [rows.get(point, 0) / step for point in range(points)]
    # Rows are recorded in bursts, so each point is blended with its neighbours. The total stays the same.
    padded = [rates[0], *rates, rates[-1]]
    return step, [(padded[n] + 2 * padded[n + 1] + padded[n + 2]) / 4 for n in range(points)]
