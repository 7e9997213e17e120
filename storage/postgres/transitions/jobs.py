"""A job's life. Planning and assembly hold fenced leases, and publish in one transaction."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from headrace.jobs.job import Job, Round, Status, Written
from headrace.jobs.outcomes.tally import ROW_COUNTERS, Tally
from headrace.jobs.planning.planner import Plan
from headrace.jobs.planning.shards import PlannedShard
from headrace.jobs.waits import Wait
from headrace.storage.postgres import budgets, catalog, deliveries, files, tables, usage
from headrace.storage.postgres.catalog import COLUMNS, UNATTENDED
from headrace.storage.postgres.database import Database, Transaction
from headrace.storage.postgres.progress import COUNTER_SUMS
from headrace.storage.postgres.tables import RUNNABLE, jobs
from headrace.storage.s3.streams import Piece

_UNLEASED = {"lease_until": None, "attempts": 0, "wait": None, "fence": jobs.c.fence + 1}
_CANCELLED_UNPLANNED = sa.and_(jobs.c.status == "cancelling", jobs.c.plan_key.is_(None))
_CANCELLED_UNSTARTED = sa.and_(_CANCELLED_UNPLANNED, jobs.c.total == 0)
_NO_ROWS = {"total": 0, "stored_bytes": 0}
# SQL on a row of `jobs`: roughly how many bytes its assembly will read.
_ASSEMBLY_BYTES = "total * 1000 + (SELECT coalesce(sum(length), 0) FROM segments WHERE job_id = jobs.id)"
# SQL on a row of `jobs`: roughly how many bytes its next round will read.
_ROUND_BYTES = "total * 2000"


class Assembled(NamedTuple):
    written: Written
    tally: Tally
    outcomes_key: str
    stored_bytes: int


def claim(
    db: Database, seconds: float, most_bytes: int = sys.maxsize, serving: Sequence[str] = (), most_each: int = 1000
) -> Job | None:
    """Lease the oldest job to plan or assemble, from the owners who appear least in `serving`.

    `serving` has the owner of each job that the caller is working on. No owner gets more than `most_each`.
    """
    served = sa.func.cardinality(sa.func.array_positions(sa.cast(list(serving), sa.ARRAY(sa.Text)), jobs.c.owner))
    oldest = (
        sa.select(jobs.c.id)
        .where(sa.text(UNATTENDED), sa.or_(jobs.c.work_bytes <= most_bytes, _CANCELLED_UNSTARTED), served < most_each)
        .order_by(served, jobs.c.sort_key)
        .limit(1)
        .with_for_update(key_share=True, skip_locked=True)
        .correlate(None)
    )
    lease = {"fence": jobs.c.fence + 1, "attempts": jobs.c.attempts + 1, "lease_until": _after(seconds)}
    leasing = jobs.update().where(jobs.c.id == oldest.scalar_subquery()).values(wait=catalog.WAIT, **lease)
    return catalog.fetch_first(db, leasing.returning(*COLUMNS))


def _after(seconds: float) -> sa.ColumnElement[datetime]:
    return sa.func.now() + timedelta(seconds=seconds)


def _update_held(db: Transaction, job: Job, *only_if: sa.ColumnElement[bool], **changes: object) -> Status | None:
    """Change a job and return its status, unless its fence has moved since it was read."""
    held = jobs.update().where(jobs.c.id == job.id, jobs.c.fence == job.fence, *only_if)
    return db.fetch_first(Status, held.values(changes).returning(jobs.c.status))


def renew(db: Database, job: Job, seconds: float) -> Status | None:
    """The job's status, if the lease still stands."""
    return _update_held(db, job, lease_until=_after(seconds))


def extend_leases(db: Database, seconds: float, outage_seconds: float) -> None:
    """Renew every lease, on a shard or a job, that stood when an outage began."""
    for table, is_open in (("shards", "status = 'leased'"), ("jobs", "ended_at IS NULL")):
        statement = f"""
            UPDATE {table} SET lease_until = greatest(lease_until, now() + make_interval(secs => :seconds))
            WHERE id = ANY(ARRAY(
                SELECT id FROM {table} WHERE {is_open} AND lease_until > now() - make_interval(secs => :outage)
                ORDER BY id FOR NO KEY UPDATE))"""
        db.execute(statement, seconds=seconds, outage=outage_seconds)


def postpone(
    db: Database, job: Job, seconds: float, *, counted: bool = False, wait: Wait | None = None, least_bytes: int = 0
) -> None:
    """Give the job back for `seconds`. An attempt that met an outage or a shutdown is not counted."""
    attempts = jobs.c.attempts - int(not counted)
    work_bytes = sa.func.greatest(jobs.c.work_bytes, least_bytes)
    lease = {"fence": jobs.c.fence + 1, "lease_until": _after(seconds)}
    _update_held(db, job, attempts=attempts, work_bytes=work_bytes, wait=wait, **lease)


def end_wait(db: Database, job: Job) -> None:
    """Forget why the job was postponed."""
    _update_held(db, job, wait=None)


def publish_early(
    db: Database, job: Job, model: str, shards: list[PlannedShard], key: str, stored_bytes: int, rows_read: int
) -> bool:
    """Make some shards claimable while the job is still being planned, unless it has been cancelled."""
    changes = {"model": model, "total": rows_read, "stored_bytes": jobs.c.stored_bytes + stored_bytes}
    with db.transaction() as tx:
        if not _update_held(tx, job, jobs.c.status == "validating", **changes):
            return False
        tx.execute(_LEVEL_IDLE_OWNER, model=model, owner=job.owner)
        _insert_shards(tx, job.id, shards, key, "pending", is_main_plan=False)
        return True


def discard_early(db: Database, job: Job) -> None:
    """Forget the shards that were published early, and their answers."""
    with db.transaction() as tx:
        if _update_held(tx, job, **_NO_ROWS):
            _delete_shards(tx, job.id)
            usage.forget(tx, job.id)


def _delete_shards(tx: Transaction, job_id: str) -> None:
    _close_shards(tx, job_id)
    tx.execute("DELETE FROM shards WHERE job_id = :id", id=job_id)


def publish_plan(db: Database, job: Job, plan: Plan, key: str, stored_bytes: int) -> bool:
    """Make a plan's shards claimable."""
    planned = {
        "model": plan.model,
        # A worker may have pinned the job since it was read, by taking an early shard.
        "pin": sa.func.coalesce(jobs.c.pin, plan.pin),
        "total": plan.rows,
        "folded": plan.folded,
        "known": plan.known,
        "has_rounds": plan.has_rounds,
        "report": plan.report.stored(),
    }
    with db.transaction() as tx:
        stored = {"plan_key": key, "table_key": plan.table_key, "stored_bytes": jobs.c.stored_bytes + stored_bytes}
        status = _update_held(tx, job, **planned, **stored, **_UNLEASED)
        if status is None:
            return False
        cancelled = status == Status.CANCELLING
        if plan.model and not cancelled:
            tx.execute(_LEVEL_IDLE_OWNER, model=plan.model, owner=job.owner)
        _insert_shards(tx, job.id, plan.shards, key, "closed" if cancelled else "pending", is_main_plan=True)
        if not cancelled:
            tx.execute("UPDATE jobs SET status = 'in_progress', in_progress_at = now() WHERE id = :id", id=job.id)
        return True


def publish_round(db: Database, job: Job, planned: Round, key: str, stored_bytes: int) -> bool:
    """Add a round's shards to the job's. If the job was stopped meanwhile, they are closed from the start."""
    plan = planned.plan
    changes = {
        "folded": jobs.c.folded + plan.folded,
        "known": jobs.c.known + plan.known,
        "stored_bytes": jobs.c.stored_bytes + stored_bytes,
        "report": plan.report.stored(),
        "has_rounds": plan.has_rounds,
        "round_began_at": sa.func.now(),
        "round_ended_at": None,
        # Its speed is measured afresh, since nothing ran between the rounds.
        "resumed_at": sa.func.now(),
    }
    with db.transaction() as tx:
        status = _update_held(tx, job, **changes, **_UNLEASED)
        if status is None:
            return False
        is_running = status == Status.IN_PROGRESS
        if is_running:
            tx.execute(_LEVEL_IDLE_OWNER, model=plan.model, owner=job.owner)
        _insert_shards(tx, job.id, plan.shards, key, "pending" if is_running else "closed", is_main_plan=False)
        if planned.part and is_running:
            catalog.add(tx, replace(planned.part, part_of=job.id))
        if not plan.has_rounds:
            _delete_part(tx, job.id)
        return True


def _insert_shards(
    tx: Transaction, job_id: str, shards: list[PlannedShard], key: str, status: str, *, is_main_plan: bool
) -> None:
    plan_key = None if is_main_plan else key
    waiting = [shard for shard in shards if shard.known is None]
    tx.execute(
        """INSERT INTO shards (job_id, status, plan_key, start, length, rows, cost, turn)
        SELECT :job, :status, CAST(:plan_key AS text), start, length, rows, cost,
            place + (SELECT count(*) FROM shards WHERE job_id = :job)
        FROM unnest(
            CAST(:start AS bigint[]), CAST(:length AS bigint[]), CAST(:rows AS bigint[]), CAST(:cost AS bigint[])
        ) WITH ORDINALITY new (start, length, rows, cost, place)""",
        job=job_id,
        status=status,
        plan_key=plan_key,
        **{name: [getattr(shard, name) for shard in waiting] for name in ("start", "length", "rows", "cost")},
    )
    for shard in shards:
        if shard.known is not None:
            counts = {"job_id": job_id, "completed": shard.known.completed, "failed": shard.known.failed}
            done = tables.shards.insert().values(start=shard.start, length=shard.length, rows=shard.rows, **counts)
            done = done.values(status="done", plan_key=plan_key, cut_off=shard.known.cut_off)
            shard_id = tx.fetch_one(int, done.returning(tables.shards.c.id))
            place = {"key": key, "start": shard.start + shard.length, "length": shard.outcomes_length}
            causes = dict(shard.known.causes)
            tx.execute(
                tables.segments.insert().values(
                    shard_id=shard_id, causes=causes, labels=shard.labels, **place, **counts
                )
            )


# An owner who was idle starts level with the busy ones: no credit for the idle time, and no debt from before.
_LEVEL_IDLE_OWNER = f"""
WITH busy AS (
    SELECT owner, (SELECT coalesce(sum(spent), 0) FROM shares WHERE model = :model AND owner = jobs.owner) AS spent
    FROM jobs WHERE {RUNNABLE} AND model = :model
        AND EXISTS (SELECT FROM shards WHERE job_id = jobs.id AND status = 'pending')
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
    db.execute(statement, model=model, former=former, pin=pin)


def follow_aliases(db: Database, models: Mapping[str, str]) -> None:
    """Move running jobs, and those that wait for a worker, to the model that their model's name now means."""
    aliases = [name for name, model in models.items() if name != model]
    running = "ended_at IS NULL AND (status = 'in_progress' OR reuse_id IS NOT NULL OR needs_context)"
    finding = f"SELECT DISTINCT model, owner FROM jobs WHERE {running} AND model = ANY(:aliases)"
    moving = f"UPDATE jobs SET model = :model WHERE {running} AND model = :alias AND owner = :owner"
    if not aliases:
        return
    for alias, owner in db.fetch(tuple[str, str], finding, aliases=aliases):
        db.execute(_LEVEL_IDLE_OWNER, model=models[alias], owner=owner)
        db.execute(moving, model=models[alias], alias=alias, owner=owner)


def pass_on_finished(db: Database, job_id: str | None = None) -> list[str]:
    """Send to a coordinator one job, or every job, that has nothing left to run: for its next round, or to assemble."""
    which = "AND id = :id" if job_id else ""
    is_running = "ended_at IS NULL AND status = 'in_progress' AND round_ended_at IS NULL"
    # A lock rechecks only the job's own row, so the fence shows that no round has added shards since they were read.
    statement = f"""
        WITH finished AS MATERIALIZED (
            SELECT id, fence FROM jobs j WHERE {is_running} {which}
                AND NOT EXISTS (SELECT FROM shards WHERE job_id = j.id AND status = 'pending')
                AND NOT EXISTS (SELECT FROM shards WHERE job_id = j.id AND status = 'leased')
                AND NOT EXISTS (SELECT FROM jobs part WHERE part.part_of = j.id AND part.ended_at IS NULL)
        ), locked AS MATERIALIZED (
            SELECT id, has_rounds FROM jobs JOIN finished USING (id, fence) WHERE {is_running}
            ORDER BY id FOR NO KEY UPDATE OF jobs
        ), between_rounds AS (
            UPDATE jobs SET round_ended_at = now(), work_bytes = {_ROUND_BYTES}
            WHERE id = ANY(ARRAY(SELECT id FROM locked WHERE has_rounds))
        ), finalized AS (
            UPDATE jobs SET status = 'finalizing', ending = 'completed', finalizing_at = now(),
                work_bytes = {_ASSEMBLY_BYTES}
            WHERE id = ANY(ARRAY(SELECT id FROM locked WHERE NOT has_rounds))
        )
        SELECT id FROM locked"""
    return db.fetch(str, statement, id=job_id)


def cancel(db: Database, job_id: str) -> bool:
    """Stop a job with no worker's help. A job that is quick to plan is still planned, to report each row."""
    statement = f"""
        UPDATE jobs SET status = 'cancelling', ending = 'cancelled', cancelling_at = now(),
            work_bytes = greatest(work_bytes, {_ASSEMBLY_BYTES})
        WHERE id = :id AND status IN ('validating', 'in_progress') RETURNING id"""
    return bool(_stop(db, statement, job_id))


_OVER_BUDGET = f"""token_budget IS NOT NULL AND token_budget <= (
    SELECT {budgets.SPENT} FROM shards WHERE job_id = jobs.id HAVING bool_or(status <> 'done'))"""


def expire_overdue(db: Database, job_id: str | None = None) -> list[str]:
    """Stop one job, or every job, that is past its window or its budget."""
    which = "AND id = :id" if job_id else ""
    statement = f"""
        UPDATE jobs SET status = 'finalizing', ending = 'expired', finalizing_at = now(),
            work_bytes = {_ASSEMBLY_BYTES}, over_budget = ({_OVER_BUDGET}) IS TRUE
        WHERE id = ANY(ARRAY(
            SELECT id FROM jobs WHERE ended_at IS NULL AND status = 'in_progress' {which}
                AND ((window_enforced AND expires_at < now()) OR ({_OVER_BUDGET}))
            FOR NO KEY UPDATE SKIP LOCKED))
        RETURNING id"""
    return _stop(db, statement, job_id)


def _stop(db: Database, statement: str, job_id: str | None) -> list[str]:
    """Run a statement that returns jobs' ids, and close those jobs' shards in the same transaction."""
    with db.transaction() as tx:
        stopped = tx.fetch(str, statement, id=job_id)
        for stopped_id in stopped:
            _close_shards(tx, stopped_id)
            _stop_part(tx, stopped_id)
        return stopped


def _close_shards(tx: Transaction, job_id: str) -> None:
    statement = """
        UPDATE shards SET status = 'closed', fence = fence + 1, lease_until = NULL WHERE id = ANY(ARRAY(
            SELECT id FROM shards WHERE job_id = :id AND status IN ('pending', 'leased')
            ORDER BY id FOR NO KEY UPDATE))"""
    tx.execute(statement, id=job_id)


def _stop_part(tx: Transaction, job_id: str) -> None:
    """Nobody will read the part's results, so it ends with no assembly."""
    tx.execute("SELECT FROM jobs WHERE part_of = :id FOR NO KEY UPDATE", id=job_id)
    part = catalog.parts_of(tx, [job_id]).get(job_id)
    if part and part.ended_at is None:
        _close_shards(tx, part.id)
        _end(tx, part, "cancelled", {})


def _delete_part(tx: Transaction, job_id: str) -> None:
    """The part ends first, so that its work is in the totals. Its objects are then orphans."""
    _stop_part(tx, job_id)
    tx.execute("DELETE FROM jobs WHERE part_of = :id", id=job_id)


def fail(db: Database, job: Job, errors: Sequence[Mapping[str, object]]) -> bool:
    """End a job that cannot be planned or assembled. A job that was cancelled first ends as cancelled."""
    status = "expired" if errors[0]["code"] == "batch_expired" else "failed"
    with db.transaction() as tx:
        return _end(tx, job, sa.case((_CANCELLED_UNPLANNED, "cancelled"), else_=status), {"errors": errors})


def refuse(db: Database, job: Job, error: Mapping[str, object]) -> bool:
    """End a running job that its model cannot run. If every row is planned, it can be retried on another."""
    with db.transaction() as tx:
        if not _update_held(tx, job, sa.literal_column(f"({RUNNABLE})"), ending="failed"):
            return False
        _close_shards(tx, job.id)
        return _end(tx, job, "failed", {"errors": [error]})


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
    columns |= {f"{role}_file_id": file.id for role, file in written.files.items()}
    with db.transaction() as tx:
        if not _end(tx, job, jobs.c.ending, columns):
            return False
        for role, file in written.files.items():
            name, pieces = f"{job.id}_{role}.jsonl", [Piece(file.content.key, file.content.size)]
            files.add(tx, files.NewFile(file.id, job.owner, name, "batch_output", pieces, file.seconds))
        return True


def _end(tx: Transaction, job: Job, status: object, columns: dict[str, object]) -> bool:
    """Every job ends here. Whatever must happen exactly once when a job ends belongs in this transaction."""
    ended_as = _update_held(tx, job, status=status, ended_at=sa.func.now(), **_UNLEASED)
    if ended_as is None:
        return False
    counters = tx.fetch_one(dict[str, int], f"SELECT {COUNTER_SUMS} FROM shards WHERE job_id = :id", id=job.id)
    tx.execute(_ADD_TO_TOTALS, id=job.id, names=list(counters), counts=list(counters.values()))
    if job.plan_key is None:
        # Any rows that ran early were of an input that proved bad. Only their tokens still count.
        _delete_shards(tx, job.id)
        counters |= _NO_ROWS | dict.fromkeys(ROW_COUNTERS, 0)
    tx.execute(jobs.update().where(jobs.c.id == job.id).values(counters | columns))
    usage.note_ended(tx, job.id)
    if job.has_rounds:
        _delete_part(tx, job.id)
    if job.part_of is None:
        deliveries.queue(tx, job.owner, f"{job.kind.event_subject}.{ended_as}", job.id)
    return True


_ADD_TO_TOTALS = """
INSERT INTO totals (model, name, value)
SELECT model, t.name, value FROM jobs, unnest(CAST(:names AS text[]), CAST(:counts AS bigint[])) t (name, value)
WHERE id = :id AND model IS NOT NULL
ON CONFLICT (model, name) DO UPDATE SET value = totals.value + excluded.value"""
