"""A shard's life: claimed, renewed, recorded, and then finished or given back.

Each step is one statement. Every step after the claim matches on the shard's id and fence.
"""

import json
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from headrace.jobs.outcomes.tally import COUNTERS, Tally
from headrace.jobs.planning.shards import SHARD_COST
from headrace.storage.postgres import budgets, usage
from headrace.storage.postgres.database import Database
from headrace.storage.postgres.progress import RATE_SECONDS
from headrace.storage.postgres.tables import RUNNABLE

STRIKES_TO_ISOLATE = 2


class Lease(NamedTuple):
    id: int
    fence: int


class Claim(NamedTuple):
    """A leased shard. `strikes` counts engine deaths under it, and `lone_deaths` those while one task ran alone."""

    id: int
    fence: int
    job_id: str
    endpoint: str
    job_has_started: bool
    plan_key: str
    start: int
    length: int
    recorded: int
    strikes: int
    suspects: list[int]
    lone_deaths: int
    owner: str = ""
    model: str = ""
    token_budget: int | None = None
    worker_id: str = ""
    is_table: bool = False
    prompt_time: datetime | None = None
    job_rows: int = 0
    # When the job was last claimed, if that was before this worker started.
    served_before_worker: datetime | None = None

    @property
    def lease(self) -> Lease:
        return Lease(self.id, self.fence)


class PassOver(NamedTuple):
    """The work that a claim must skip, because the worker cannot take more of it now."""

    jobs: frozenset[str] = frozenset()
    owners: frozenset[str] = frozenset()
    endpoints: frozenset[str] = frozenset()
    # If this is set, the worker has rows enough, and only a job of at most this many rows may cut in.
    larger_than: int | None = None


_NOTHING = PassOver()
_LATELY = f"now() - interval '{RATE_SECONDS} s'"
# SQL on a row of `jobs`: whether no worker has run the job lately, so that its speed must be measured afresh.
# The test of `served_at` is cheap, and saves a busy job the two subqueries.
_HAS_PAUSED = f"""served_at < now() - interval '10 s'
    AND NOT EXISTS (SELECT FROM shards WHERE job_id = jobs.id AND status = 'leased')
    AND NOT EXISTS (SELECT FROM segments WHERE job_id = jobs.id AND created_at > {_LATELY})"""
# SQL on a row of `running` and its owner's. Cutting in overrides no priority, and puts an owner only a little ahead.
_MAY_CUT_IN = f"""status = 'in_progress' AND total <= :larger_than
    AND priority = (SELECT max(priority) FROM running other WHERE other.owner = running.owner)
    AND spent <= {2 * SHARD_COST} + (SELECT min(spent) FROM owners WHERE owner IN (SELECT owner FROM running))"""
_CLAIM = f"""
WITH running AS MATERIALIZED (
    SELECT id, owner, priority, served_at, sort_key, status, total,
        (pin IS NULL OR pin = :pin) AND id <> ALL(:jobs) AND owner <> ALL(:owners) AND endpoint <> ALL(:endpoints)
            AND (token_budget IS NULL OR {budgets.FREE} > 0) AS wanted
    FROM jobs WHERE {RUNNABLE} AND model = :model
), owners AS MATERIALIZED (
    SELECT owner, max(served_at) AS served_at, sum(spent) AS spent FROM (
        SELECT owner, served_at, 0 AS spent FROM running
        UNION ALL SELECT owner, NULL, spent FROM shares WHERE model = :model
    ) sources GROUP BY owner
), best AS MATERIALIZED (
    SELECT next.id, next.cost, ranked.id AS job_id, ranked.owner, ranked.spent
    FROM (
        SELECT id, owner, spent FROM running JOIN owners USING (owner)
        WHERE wanted AND (CAST(:larger_than AS bigint) IS NULL OR {_MAY_CUT_IN})
        ORDER BY spent, owners.served_at NULLS FIRST, owner, priority DESC, running.served_at NULLS FIRST, sort_key
        OFFSET 0
    ) ranked, LATERAL (
        SELECT id, cost FROM shards WHERE job_id = ranked.id AND status = 'pending'
        ORDER BY turn LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
    ) next
    LIMIT 1
), charged AS (
    INSERT INTO shares (model, owner, stripe, spent) SELECT :model, owner, pg_backend_pid() % 4, cost FROM best
    ON CONFLICT (model, owner, stripe) DO UPDATE SET spent = shares.spent + excluded.spent
), levelled AS (
    -- An owner whose work cannot run is kept level. Saved-up credit would later starve the other owners.
    INSERT INTO shares (model, owner, stripe, spent)
    SELECT :model, passed.owner, -1, best.spent
        - (SELECT coalesce(sum(spent), 0) FROM shares WHERE model = :model AND owner = passed.owner AND stripe >= 0)
    FROM owners passed JOIN best ON passed.spent < best.spent
    WHERE :larger_than IS NULL AND passed.owner IN (
        SELECT owner FROM running
        WHERE NOT wanted AND (SELECT true FROM shards WHERE job_id = running.id AND status = 'pending' LIMIT 1))
    ORDER BY passed.owner
    ON CONFLICT (model, owner, stripe) DO UPDATE SET spent = excluded.spent
), served AS (
    -- If the job's row is locked, another claim is setting `served_at` at this moment, so this one need not wait.
    UPDATE jobs SET served_at = clock_timestamp(), resumed_at = CASE WHEN {_HAS_PAUSED} THEN now() ELSE resumed_at END
    WHERE id = (SELECT id FROM jobs WHERE id = (SELECT job_id FROM best) FOR NO KEY UPDATE SKIP LOCKED)
)
UPDATE shards s
SET status = 'leased', fence = s.fence + 1, worker_id = :worker,
    lease_until = now() + make_interval(secs => :seconds)
FROM jobs j WHERE s.id = (SELECT id FROM best) AND j.id = s.job_id
RETURNING s.id, s.fence, s.job_id, j.endpoint, j.started_at IS NOT NULL AS job_has_started,
    coalesce(s.plan_key, j.plan_key) AS plan_key, s.start, s.length,
    s.completed + s.failed AS recorded, s.strikes, s.suspects, s.lone_deaths, j.owner, j.model,
    j.token_budget, s.worker_id, j.kind = 'table' AS is_table, coalesce(j.prompt_time, j.created_at) AS prompt_time,
    j.total AS job_rows,
    (SELECT j.served_at FROM workers WHERE id = :worker AND created_at > j.served_at) AS served_before_worker
"""
# The first worker pins the job to its revision. A worker on another revision may have won that race.
_START_JOB = """
UPDATE jobs SET pin = coalesce(pin, :pin), started_at = coalesce(started_at, now()) WHERE id = :id RETURNING pin"""
# A job's speed is measured afresh if its workers all stopped before this one started. Their leases may still stand.
_RESUME_AFTER_RESTART = """
UPDATE jobs SET resumed_at = now() WHERE id = :id AND NOT EXISTS (
    SELECT FROM shards JOIN workers holder ON holder.id = worker_id
    WHERE job_id = :id AND status = 'leased' AND holder.created_at < :served_at
        AND holder.seen_at > (SELECT created_at FROM workers WHERE id = :worker))"""


def claim(
    db: Database, model: str, pin: str, worker: str, seconds: float, pass_over: PassOver = _NOTHING
) -> Claim | None:
    """Lease the best shard: the owner given least work, their highest priority, the job served least lately."""
    unwanted = {name: list(each) if isinstance(each, frozenset) else each for name, each in pass_over._asdict().items()}
    while claimed := db.fetch_first(Claim, _CLAIM, model=model, pin=pin, worker=worker, seconds=seconds, **unwanted):
        if claimed.served_before_worker:
            db.execute(_RESUME_AFTER_RESTART, id=claimed.job_id, served_at=claimed.served_before_worker, worker=worker)
        if claimed.job_has_started or db.fetch_first(str, _START_JOB, pin=pin, id=claimed.job_id) == pin:
            return claimed
        release(db, [claimed.lease])
    return None


# This means `status = 'leased'`. Written that way, Postgres might scan the partial index and not look up the id.
_LEASED = "lease_until IS NOT NULL"

# Statements that lock several shards take them in order of id, so that two cannot deadlock.
_HELD = f"""
SELECT id FROM shards JOIN unnest(CAST(:ids AS bigint[]), CAST(:fences AS bigint[])) AS held (id, fence)
USING (id, fence) WHERE id = ANY(:ids) AND {_LEASED} ORDER BY id FOR NO KEY UPDATE OF shards
"""


def _columns(leases: Collection[Lease]) -> dict[str, list[int]]:
    return {"ids": [lease.id for lease in leases], "fences": [lease.fence for lease in leases]}


def renew(db: Database, leases: Collection[Lease], seconds: float) -> set[Lease]:
    """Extend leases, and return those that are still held."""
    statement = f"""
        UPDATE shards SET lease_until = now() + make_interval(secs => :seconds)
        WHERE id = ANY(ARRAY({_HELD})) RETURNING id, fence"""
    return set(db.fetch(Lease, statement, seconds=seconds, **_columns(leases)))


_RECORD = f"""
WITH held AS (
    SELECT id, job_id, completed + failed + :completed + :failed = rows AS whole FROM shards
    WHERE id = :id AND fence = :fence AND {_LEASED} FOR NO KEY UPDATE
), added AS (
    INSERT INTO segments (shard_id, job_id, fence, sequence, key, length, completed, failed, causes, labels)
    SELECT id, job_id, :fence, :sequence, :key, :length, :completed, :failed, CAST(:causes AS jsonb),
        CAST(:labels AS integer[])
    FROM held
    ON CONFLICT DO NOTHING RETURNING job_id, completed + failed AS new_rows
), accounted AS ({usage.ADD_SEGMENT}
), counted AS (
    UPDATE shards SET {", ".join(f"{name} = {name} + :{name}" for name in COUNTERS)},
        status = CASE WHEN whole THEN 'done' ELSE status END,
        lease_until = CASE WHEN whole THEN NULL ELSE lease_until END,
        strikes = CASE WHEN :forgive AND strikes < {STRIKES_TO_ISOLATE} THEN 0 ELSE strikes END
    FROM held, added WHERE shards.id = :id
)
SELECT EXISTS (SELECT FROM added)
    OR EXISTS (SELECT FROM segments WHERE shard_id = :id AND fence = :fence AND sequence = :sequence)
"""


def record(
    db: Database,
    lease: Lease,
    sequence: int,
    key: str,
    length: int,
    tally: Tally,
    labels: list[int] | None = None,
    *,
    forgive: bool = True,
) -> bool:
    """Record a segment, and finish the shard with its last row. Calling it twice counts once.

    With `forgive`, this progress clears the deaths that were counted against the shard.
    """
    causes = json.dumps(tally.causes) if tally.causes else None
    values = {"sequence": sequence, "key": key, "length": length, "causes": causes, "forgive": forgive}
    return db.fetch_one(bool, _RECORD, **lease._asdict(), **values, labels=labels, **tally.counters())


def note_suspects(db: Database, lease: Lease, tasks: list[int]) -> bool:
    """Record which tasks are about to run alone, to blame them if the engine dies. An empty list clears them."""
    statement = f"""
        UPDATE shards SET suspects = CAST(:tasks AS integer[]), armed = :armed,
            lone_deaths = CASE WHEN suspects = CAST(:tasks AS integer[]) THEN lone_deaths ELSE 0 END
        WHERE id = :id AND fence = :fence AND {_LEASED} RETURNING id"""
    return bool(db.fetch(int, statement, tasks=tasks, armed=bool(tasks), **lease._asdict()))


_GIVE_BACK = "status = 'pending', lease_until = NULL, worker_id = NULL, armed = false"
_COUNT_DEATH = "strikes = strikes + 1, lone_deaths = lone_deaths + (armed AND cardinality(suspects) = 1)::int"


def release(db: Database, leases: Collection[Lease], *, died: bool = False) -> int:
    changes = f"{_GIVE_BACK}, {_COUNT_DEATH}" if died else _GIVE_BACK
    statement = f"UPDATE shards SET {changes} WHERE id = ANY(ARRAY({_HELD})) RETURNING id"
    return len(db.fetch(int, statement, **_columns(leases)))


def expire_leases(db: Database, seconds: float) -> int:
    """Take back shards whose leases ran out. After Postgres restarts, workers get `seconds` to renew first."""
    statement = f"""
        WITH expired AS (
            UPDATE shards SET {_GIVE_BACK}, {_COUNT_DEATH} WHERE id = ANY(ARRAY(
                SELECT id FROM shards WHERE status = 'leased' AND lease_until < now()
                    AND pg_postmaster_start_time() < now() - make_interval(secs => :seconds)
                FOR NO KEY UPDATE SKIP LOCKED))
            RETURNING job_id
        ), counted AS (
            INSERT INTO totals (model, name, value)
            SELECT model, 'expired_leases', count(*) FROM expired JOIN jobs ON jobs.id = job_id
            GROUP BY model ORDER BY model
            ON CONFLICT (model, name) DO UPDATE SET value = totals.value + excluded.value
        )
        SELECT count(*) FROM expired"""
    return db.number(statement, seconds=seconds)
