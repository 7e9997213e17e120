"""A job's life. Planning and assembly hold fenced leases, and publish in one transaction."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from headrace.jobs.job import Job, Status, Written
from headrace.jobs.outcomes.tally import COUNTERS, Tally
from headrace.jobs.planning.planner import Plan
from headrace.jobs.waits import Wait
from headrace.storage.postgres import budgets, deliveries, files, tables
from headrace.storage.postgres.catalog import COLUMNS, UNATTENDED, as_job
from headrace.storage.postgres.database import Database, Transaction
from headrace.storage.postgres.tables import jobs
from headrace.storage.s3.streams import Piece

_UNLEASED: dict[str, Any] = {"lease_until": None, "attempts": 0, "wait": None, "fence": jobs.c.fence + 1}
_CANCELLED_UNPLANNED = sa.and_(jobs.c.status == "cancelling", jobs.c.plan_key.is_(None))


@dataclass
class Assembled:
    written: Written
    tally: Tally
    outcomes_key: str
    stored_bytes: int


def claim(
    db: Database, seconds: float, most_bytes: int = sys.maxsize, serving: Sequence[str] = (), most_each: int = 1000
) -> Job | None:
    """Lease a job to plan or assemble: the oldest of the owners least often in `serving`, and under `most_each`."""
    served = sa.func.cardinality(sa.func.array_positions(sa.cast(list(serving), sa.ARRAY(sa.Text)), jobs.c.owner))
    oldest = (
        sa.select(jobs.c.id)
        .where(sa.text(UNATTENDED), sa.or_(jobs.c.work_bytes <= most_bytes, _CANCELLED_UNPLANNED), served < most_each)
        .order_by(served, jobs.c.sort_key)
        .limit(1)
        .with_for_update(key_share=True, skip_locked=True)
        .correlate(None)
    )
    lease = {"fence": jobs.c.fence + 1, "attempts": jobs.c.attempts + 1, "lease_until": _after(seconds)}
    row = db.first(jobs.update().where(jobs.c.id == oldest.scalar_subquery()).values(lease).returning(*COLUMNS))
    return as_job(row) if row else None


def _after(seconds: float) -> sa.ColumnElement[Any]:
    return sa.func.now() + sa.func.make_interval(0, 0, 0, 0, 0, 0, float(seconds))


def _held(job: Job) -> sa.Update:
    return jobs.update().where(jobs.c.id == job.id, jobs.c.fence == job.fence).returning(jobs.c.status)


def renew(db: Database, job: Job, seconds: float) -> Status | None:
    """The job's status, if the lease still stands."""
    held = db.first(_held(job).values(lease_until=_after(seconds)))
    return Status(held.status) if held else None


def extend_leases(db: Database, seconds: float, outage_seconds: float) -> None:
    """Renew every lease that stood when an outage began."""
    statement = """
        UPDATE jobs SET lease_until = greatest(lease_until, now() + make_interval(secs => :seconds))
        WHERE id = ANY(ARRAY(
            SELECT id FROM jobs WHERE ended_at IS NULL AND lease_until > now() - make_interval(secs => :outage)
            ORDER BY id FOR NO KEY UPDATE))"""
    db.all(statement, seconds=seconds, outage=outage_seconds)


def postpone(
    db: Database, job: Job, seconds: float, *, counted: bool = False, wait: Wait | None = None, least_bytes: int = 0
) -> bool:
    """Give the job back. An attempt that met an outage or a shutdown is not counted."""
    giving_back = _held(job).values(
        fence=jobs.c.fence + 1,
        attempts=jobs.c.attempts - int(not counted),
        lease_until=_after(seconds),
        wait=wait,
        work_bytes=sa.func.greatest(jobs.c.work_bytes, least_bytes),
    )
    return bool(db.all(giving_back))


def publish_plan(db: Database, job: Job, plan: Plan, key: str, stored_bytes: int) -> bool:
    """Make a plan's shards claimable."""
    with db.transaction() as tx:
        report = plan.report.stored()
        planned = {"model": plan.model, "total": plan.rows, "folded": plan.folded, "report": report}
        stored = {"plan_key": key, "table_key": plan.table_key, "stored_bytes": stored_bytes}
        planned["known"] = sum(shard.rows for shard in plan.shards if shard.known)
        planned["pin"] = job.pin or plan.pin
        held = tx.first(_held(job).values(**planned, **stored, **_UNLEASED))
        if held is None:
            return False
        cancelled = held.status == "cancelling"
        _insert_shards(tx, job.id, plan, key, "closed" if cancelled else "pending")
        if not cancelled:
            if plan.model:
                tx.all(_JOIN_THE_LINE, model=plan.model, owner=job.owner)
            tx.all("UPDATE jobs SET status = 'in_progress', in_progress_at = now() WHERE id = :id", id=job.id)
        return True


def _insert_shards(tx: Transaction, job_id: str, plan: Plan, key: str, status: str) -> None:
    waiting = [shard for shard in plan.shards if shard.known is None]
    tx.all(
        """INSERT INTO shards (job_id, status, start, length, rows, cost, turn)
        SELECT :job, :status, * FROM unnest(
            CAST(:start AS bigint[]), CAST(:length AS bigint[]), CAST(:rows AS bigint[]), CAST(:cost AS bigint[])
        ) WITH ORDINALITY""",
        job=job_id,
        status=status,
        **{name: [getattr(shard, name) for shard in waiting] for name in ("start", "length", "rows", "cost")},
    )
    for shard in plan.shards:
        if shard.known is not None:
            counts = {"job_id": job_id, "completed": shard.known.completed, "failed": shard.known.failed}
            done = tables.shards.insert().values(start=shard.start, length=shard.length, rows=shard.rows, **counts)
            done = done.values(status="done", cut_off=shard.known.cut_off)
            shard_id = tx.one(done.returning(tables.shards.c.id)).id
            place = {"key": key, "start": shard.start + shard.length, "length": shard.outcomes_length}
            causes = dict(shard.known.causes)
            tx.all(tables.segments.insert().values(shard_id=shard_id, causes=causes, **place, **counts))


# An owner who was idle starts level with the busy ones: no credit for the idle time, and no debt from before.
_JOIN_THE_LINE = """
WITH busy AS (
    SELECT owner, (SELECT coalesce(sum(spent), 0) FROM shares WHERE model = :model AND owner = j.owner) AS spent
    FROM jobs j WHERE ended_at IS NULL AND status = 'in_progress' AND model = :model
        AND EXISTS (SELECT FROM shards WHERE job_id = j.id AND status = 'pending')
    GROUP BY owner
)
INSERT INTO shares (model, owner, stripe, spent)
SELECT :model, :owner, -1,
    min(spent) - (SELECT coalesce(sum(spent), 0) FROM shares WHERE model = :model AND owner = :owner AND stripe >= 0)
FROM busy HAVING NOT bool_or(owner = :owner)
ON CONFLICT (model, owner, stripe) DO UPDATE SET spent = excluded.spent
"""


def rename_pin(db: Database, model: str, former: str, pin: str) -> None:
    """Carry over the unfinished jobs that began under an earlier release's name for the same weights."""
    statement = "UPDATE jobs SET pin = :pin WHERE ended_at IS NULL AND model = :model AND pin = :former"
    db.all(statement, model=model, former=former, pin=pin)


def follow_aliases(db: Database, models: Mapping[str, str]) -> None:
    """Move running jobs, and those that wait to reuse answers, to the model that their model's name now means."""
    aliases = [name for name, model in models.items() if name != model]
    running = "ended_at IS NULL AND (status = 'in_progress' OR reuse_id IS NOT NULL)"
    finding = f"SELECT DISTINCT model, owner FROM jobs WHERE {running} AND model = ANY(:aliases)"
    moving = f"UPDATE jobs SET model = :model WHERE {running} AND model = :alias AND owner = :owner"
    for alias, owner in db.all(finding, aliases=aliases) if aliases else ():
        db.all(_JOIN_THE_LINE, model=models[alias], owner=owner)
        db.all(moving, model=models[alias], alias=alias, owner=owner)


def finalize_finished(db: Database, job_id: str | None = None) -> list[str]:
    """Send to assembly one job, or every job, that has no shard left to run."""
    statement = """
        UPDATE jobs SET status = 'finalizing', ending = 'completed', finalizing_at = now(), work_bytes = {size}
        WHERE id = ANY(ARRAY(
            SELECT id FROM jobs j WHERE ended_at IS NULL AND status = 'in_progress' {which}
                AND NOT EXISTS (SELECT FROM shards WHERE job_id = j.id AND status = 'pending')
                AND NOT EXISTS (SELECT FROM shards WHERE job_id = j.id AND status = 'leased')
            ORDER BY id FOR NO KEY UPDATE))
        RETURNING id""".format(size=_ASSEMBLY_BYTES, which="AND id = :id" if job_id else "")
    return [row.id for row in db.all(statement, id=job_id)]


_ASSEMBLY_BYTES = "total * 1000 + (SELECT coalesce(sum(length), 0) FROM segments WHERE job_id = jobs.id)"


def cancel(db: Database, job_id: str) -> bool:
    """Stop a job with no worker's help. One that is quick to plan is still planned, so each row is reported."""
    with db.transaction() as tx:
        won = tx.all(
            f"""UPDATE jobs SET status = 'cancelling', ending = 'cancelled', cancelling_at = now(),
                work_bytes = greatest(work_bytes, {_ASSEMBLY_BYTES})
            WHERE id = :id AND status IN ('validating', 'in_progress') RETURNING id""",
            id=job_id,
        )
        if won:
            _close_shards(tx, job_id)
        return bool(won)


_OVER_BUDGET = f"""token_budget IS NOT NULL AND token_budget <= (
    SELECT {budgets.SPENT} FROM shards WHERE job_id = jobs.id HAVING bool_or(status <> 'done'))"""


def expire_overdue(db: Database, job_id: str | None = None) -> list[str]:
    """Stop one job, or every job, that is past its window or its budget."""
    which = "AND id = :id" if job_id else ""
    with db.transaction() as tx:
        overdue = tx.all(
            f"""UPDATE jobs SET status = 'finalizing', ending = 'expired', finalizing_at = now(),
                work_bytes = {_ASSEMBLY_BYTES}, over_budget = ({_OVER_BUDGET}) IS TRUE
            WHERE id = ANY(ARRAY(
                SELECT id FROM jobs WHERE ended_at IS NULL AND status = 'in_progress' {which}
                    AND ((window_enforced AND expires_at < now()) OR ({_OVER_BUDGET}))
                FOR NO KEY UPDATE SKIP LOCKED))
            RETURNING id""",
            id=job_id,
        )
        for job in overdue:
            _close_shards(tx, job.id)
        return [job.id for job in overdue]


def _close_shards(tx: Transaction, job_id: str) -> None:
    tx.all(
        """UPDATE shards SET status = 'closed', fence = fence + 1, lease_until = NULL WHERE id = ANY(ARRAY(
            SELECT id FROM shards WHERE job_id = :id AND status IN ('pending', 'leased')
            ORDER BY id FOR NO KEY UPDATE))""",
        id=job_id,
    )


def fail(db: Database, job: Job, errors: Sequence[dict[str, Any]]) -> bool:
    """End a job that cannot be planned or assembled. One that was cancelled first stays cancelled."""
    status = "expired" if errors[0]["code"] == "batch_expired" else "failed"
    return _end(db, job, sa.case((_CANCELLED_UNPLANNED, "cancelled"), else_=status), {"errors": errors}, [])


def refuse(db: Database, job: Job, error: dict[str, Any]) -> bool:
    """End a planned job that its model cannot run. It keeps its plan, so it can be retried on another."""
    with db.transaction() as tx:
        if not tx.all(_held(job).where(jobs.c.status == "in_progress").values(ending="failed")):
            return False
        _close_shards(tx, job.id)
        return _end_in(tx, job, "failed", {"errors": [error]}, [])


def publish_results(db: Database, job: Job, assembled: Assembled) -> bool:
    written, tally = assembled.written, assembled.tally
    columns = {
        "completed": tally.completed,
        "failed": tally.failed,
        "causes": dict(tally.causes),
        "report": written.report.stored(),
        "outcomes_key": assembled.outcomes_key,
        "download_bucket": written.download and written.download.bucket,
        "download_key": written.download and written.download.key,
        "stored_bytes": assembled.stored_bytes,
    }
    new_files = []
    for role, file in written.files.items():
        columns[f"{role}_file_id"] = file.id
        name, pieces = f"{job.id}_{role}.jsonl", [Piece(file.content.key, file.content.size)]
        new_files.append(files.values(file.id, job.owner, name, "batch_output", pieces, file.seconds))
    return _end(db, job, jobs.c.ending, columns, new_files)


def _end(db: Database, job: Job, status: Any, columns: dict[str, Any], new_files: list[dict[str, Any]]) -> bool:
    with db.transaction() as tx:
        return _end_in(tx, job, status, columns, new_files)


def _end_in(tx: Transaction, job: Job, status: Any, columns: dict[str, Any], new_files: list[dict[str, Any]]) -> bool:
    """Every job ends here. Whatever must happen exactly when one does belongs in this transaction."""
    ended = tx.first(_held(job).values(status=status, ended_at=sa.func.now(), **_UNLEASED))
    if ended is None:
        return False
    tx.all(jobs.update().where(jobs.c.id == job.id).values(_close_accounts(tx, job.id) | columns))
    for file in new_files:
        files.add(tx, file)
    deliveries.queue(tx, job.owner, f"{job.kind.event_subject}.{ended.status}", job.id)
    return True


def _close_accounts(tx: Transaction, job_id: str) -> dict[str, int]:
    """Sum an ending job's counters, and add them to its model's totals."""
    sums = ", ".join(f"coalesce(sum({name}), 0)::bigint AS {name}" for name in COUNTERS)
    counters: dict[str, int] = tx.one(f"SELECT {sums} FROM shards WHERE job_id = :id", id=job_id)._asdict()
    tx.all(
        """INSERT INTO totals (model, name, value)
        SELECT model, t.name, value FROM jobs, unnest(CAST(:names AS text[]), CAST(:counts AS bigint[])) t (name, value)
        WHERE id = :id AND model IS NOT NULL
        ON CONFLICT (model, name) DO UPDATE SET value = totals.value + excluded.value""",
        id=job_id,
        names=list(counters),
        counts=list(counters.values()),
    )
    return counters
