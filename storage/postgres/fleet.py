"""The workers that are alive, the work that waits for them, and the totals of work done."""

from collections import defaultdict
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from headrace.jobs.outcomes.tally import COUNTERS
from headrace.storage.postgres import replicas
from headrace.storage.postgres.catalog import UNATTENDED, WAITED
from headrace.storage.postgres.database import Database, Transaction
from headrace.storage.postgres.tables import RUNNABLE, jobs, shards, workers
from headrace.storage.postgres.worker_rows import RUNNING, WorkerReport, WorkerRow


def report(db: Transaction, worker: WorkerReport, seconds: float) -> None:
    """Write a worker's heartbeat. The worker counts as alive for `seconds`."""
    alive_until = sa.func.now() + sa.func.make_interval(0, 0, 0, 0, 0, 0, float(seconds))
    values = vars(worker) | {"seen_at": sa.func.now(), "alive_until": alive_until}
    inserting = insert(workers).values(values)
    changes = {name: inserting.excluded[name] for name in values if name != "id"}
    db.execute(inserting.on_conflict_do_update(index_elements=["id"], set_=changes))


def recent(db: Database, limit: int = 2000) -> list[WorkerRow]:
    """Workers, most lately seen first. A worker that stopped reporting has the state `lost`."""
    silent = sa.and_(workers.c.state.in_(RUNNING), workers.c.alive_until < sa.func.now())
    state = sa.case((silent, "lost"), else_=workers.c.state).label("state")
    models = sa.func.coalesce(workers.c.models, sa.text("'{}'")).label("models")
    columns = [column for column in workers.c if column.name not in ("state", "models")]
    silence = (sa.func.now() - workers.c.seen_at).label("silence")
    newest_first = sa.select(*columns, state, models, silence).order_by(workers.c.seen_at.desc())
    return db.fetch(WorkerRow, newest_first.limit(limit))


class HeldJob(NamedTuple):
    worker_id: str
    id: str
    name: str | None
    owner: str


def jobs_by_worker(db: Database) -> defaultdict[str, list[HeldJob]]:
    """The jobs that each worker holds a shard of, oldest first. A part of a job counts as that job."""
    part = jobs.alias("part")
    held = (
        sa.select(shards.c.worker_id, sa.func.coalesce(part.c.part_of, part.c.id).label("job_id"))
        .join(part, part.c.id == shards.c.job_id)
        .where(sa.text("shards.status = 'leased'"))
        .distinct()
        .subquery()
    )
    query = sa.select(held.c.worker_id, jobs.c.id, jobs.c.name, jobs.c.owner).join(jobs, jobs.c.id == held.c.job_id)
    found = defaultdict(list)
    for job in db.fetch(HeldJob, query.order_by(jobs.c.sort_key)):
        found[job.worker_id].append(job)
    return found


def any_waits(db: Database) -> bool:
    return bool(db.number("SELECT EXISTS (SELECT FROM workers WHERE waits IS NOT NULL AND alive_until > now())"))


def ready_count(db: Database, model: str) -> int:
    statement = f"SELECT count(*) FROM {replicas.LIVE} replica WHERE model = :model AND is_loaded AND state = 'ready'"
    return db.number(statement, model=model)


def tickets_wanted(db: Database) -> dict[str, int]:
    """For each model, the lesser of its claimable shards and its live workers."""
    statement = f"""
        SELECT model, (SELECT count(*) FROM (
            SELECT FROM jobs JOIN shards s ON s.job_id = jobs.id
            WHERE {RUNNABLE} AND jobs.model = w.model AND s.status = 'pending'
            LIMIT w.alive) claimable)
        FROM (SELECT model, count(*) AS alive FROM {replicas.LIVE} replica
            WHERE is_loaded AND state = 'ready' GROUP BY model) w"""
    return dict(db.fetch(tuple[str, int], statement))


def unattended_jobs(db: Database) -> int:
    return db.number(f"SELECT count(*) FROM jobs WHERE {UNATTENDED}")


def large_job_waits(db: Database, small_bytes: int, other_than: str) -> bool:
    """Whether another owner has a large job that no coordinator has taken for some seconds."""
    statement = f"""SELECT EXISTS (
        SELECT FROM jobs WHERE {UNATTENDED} AND {WAITED} AND work_bytes > :small AND owner <> :owner)"""
    return bool(db.number(statement, small=small_bytes, owner=other_than))


def count_restart(db: Database, model: str) -> None:
    statement = """
        INSERT INTO totals (model, name, value) VALUES (:model, 'engine_restarts', 1)
        ON CONFLICT (model, name) DO UPDATE SET value = totals.value + 1"""
    db.execute(statement, model=model)


def figures(db: Database) -> dict[tuple[str, str], int]:
    """Every total and backlog, by model and name, from one snapshot so that no total ever falls."""
    counters = ", ".join(f"('{name}', s.{name})" for name in COUNTERS)
    statement = f"""
        SELECT model, name, sum(value)::bigint FROM (
            SELECT model, name, value FROM totals
            UNION ALL
            SELECT j.model, live.* FROM jobs j JOIN shards s ON s.job_id = j.id, LATERAL (VALUES {counters},
                ('backlog_rows', (s.status IN ('pending', 'leased'))::int * (s.rows - s.completed - s.failed)),
                ('backlog_shards', (s.status IN ('pending', 'leased'))::int)) live
            WHERE j.ended_at IS NULL AND j.model IS NOT NULL
            UNION ALL
            -- A job that awaits a revision has no rows yet, but a fleet that scales from zero must start for it.
            SELECT model, unnest(ARRAY['backlog_rows', 'backlog_shards']), 1 FROM jobs
            WHERE ended_at IS NULL AND {replicas.AWAITS_MODEL}
        ) figure GROUP BY model, name"""
    return {(model, name): value for model, name, value in db.fetch(tuple[str, str, int], statement)}
