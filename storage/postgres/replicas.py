"""Which workers serve which models. A worker has a replica of each of its models, loaded or not."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from headrace.storage.postgres.database import Transaction
from headrace.storage.postgres.tables import RUNNABLE
from headrace.storage.postgres.worker_rows import RUNNING, ModelInfo, WorkerRow

# `standby` means that another of the worker's models has the turn.
ReplicaState = Literal["loading", "ready", "standby", "failed", "stopped", "lost"]

_CHOOSING_LOCK = 2

# The replicas that can be used. A worker of the first release lists no `models`, and has one replica.
LIVE = """(
    SELECT w.id, w.state, info.key AS model, info.value ->> 'pin' AS pin, info.value -> 'kinds' AS kinds,
        (info.value ->> 'context')::bigint AS context,
        info.value ->> 'base' = w.model AS is_loaded,
        info.value ->> 'base' = coalesce(w.next_model, w.model) AS is_chosen
    FROM workers w, jsonb_each(
        coalesce(w.models, jsonb_build_object(w.model, jsonb_build_object('base', w.model, 'pin', w.pin)))) info
    WHERE w.state IN ('loading', 'ready') AND w.alive_until > now() AND info.value ->> 'error' IS NULL)"""

# Conditions on a row of `jobs`. Answers are reused only on the same revision, which a worker knows once it has loaded.
# A job that is cut to fit needs that worker's context, which may be shorter than the model's files state.
AWAITS_MODEL = f"""jobs.status = 'validating' AND (jobs.reuse_id IS NOT NULL OR jobs.needs_context)
    AND NOT EXISTS (SELECT FROM {LIVE} replica WHERE replica.model = jobs.model AND replica.pin IS NOT NULL)"""
_HAS_PENDING_SHARDS = f"""{RUNNABLE} AND model = ANY(:models)
    AND EXISTS (SELECT FROM shards WHERE job_id = jobs.id AND status = 'pending')"""


class Replica(NamedTuple):
    """One model on one worker."""

    worker: WorkerRow
    state: ReplicaState
    base: str
    pin: str | None
    error: str | None

    @property
    def profile(self) -> dict[str, str]:
        """What was picked for the model at its latest load."""
        info = (self.worker.models or {}).get(self.base)
        return info.get("profile", {}) if info else {}


def of_worker(worker: WorkerRow) -> dict[str, Replica]:
    if not worker.models:
        return {worker.model: Replica(worker, worker.state, worker.model, worker.pin, worker.error)}
    return {
        name: Replica(worker, _state(worker, info), info["base"], info["pin"], info["error"])
        for name, info in worker.models.items()
    }


def _state(worker: WorkerRow, info: ModelInfo) -> ReplicaState:
    if worker.state not in RUNNING:
        return worker.state
    if info["error"]:
        return "failed"
    return worker.state if info["base"] == worker.model else "standby"


def by_model(workers: Iterable[WorkerRow]) -> defaultdict[str, list[Replica]]:
    found = defaultdict(list)
    for worker in workers:
        for name, replica in of_worker(worker).items():
            found[name].append(replica)
    return found


def is_loading(replicas: Iterable[Replica]) -> bool:
    return any(replica.state == "loading" for replica in replicas)


def load_error(newest_first: Iterable[Replica]) -> str | None:
    """Why the latest load to end failed. A worker that is trying again must not hide that error."""
    latest = next((replica for replica in newest_first if replica.state != "loading"), None)
    return latest.error if latest and latest.state == "failed" else None


class Demand(NamedTuple):
    """Jobs that wait for a worker. `workers` counts the other workers that have their model, or soon will."""

    model: str
    pin: str | None
    workers: int


def demand(db: Transaction, models: Collection[str], worker_id: str) -> list[Demand]:
    """The demand of the oldest job comes first."""
    statement = f"""
        SELECT model, pin, (
            SELECT count(*) FROM {LIVE} replica WHERE replica.model = waiting.model
                AND is_chosen AND id <> :worker AND (replica.pin = waiting.pin) IS NOT FALSE)
        FROM (
            SELECT model, pin, min(sort_key) AS oldest FROM jobs
            WHERE ({_HAS_PENDING_SHARDS}) OR (ended_at IS NULL AND model = ANY(:models) AND {AWAITS_MODEL})
            GROUP BY model, pin) waiting
        ORDER BY oldest"""
    return db.fetch(Demand, statement, models=list(models), worker=worker_id)


def with_work(db: Transaction, models: Collection[str]) -> set[str]:
    return set(db.fetch(str, f"SELECT DISTINCT model FROM jobs WHERE {_HAS_PENDING_SHARDS}", models=list(models)))


def other_workers(db: Transaction, worker_id: str) -> dict[str, int]:
    """How many other workers have each model, or soon will."""
    statement = f"SELECT model, count(*) FROM {LIVE} replica WHERE is_chosen AND id <> :worker GROUP BY model"
    return dict(db.fetch(tuple[str, int], statement, worker=worker_id))


def kinds_of(db: Transaction, model: str) -> list[str] | None:
    """The kinds of row that a model serves on any live worker. None unless each of those workers knows."""
    lists = db.fetch(list[str] | None, f"SELECT DISTINCT kinds FROM {LIVE} replica WHERE model = :model", model=model)
    if not lists or None in lists:
        return None
    return list(dict.fromkeys(kind for kinds in lists for kind in kinds or ()))


def pins_of(db: Transaction, model: str) -> list[str]:
    """The pins of a model's live workers, the commonest first."""
    statement = f"""SELECT pin FROM {LIVE} replica
        WHERE model = :model AND pin IS NOT NULL GROUP BY pin ORDER BY count(*) DESC, pin"""
    return db.fetch(str, statement, model=model)


def context_of(db: Transaction, model: str) -> int | None:
    """The most tokens in a row that every live worker of a model takes."""
    return db.fetch_one(int | None, f"SELECT min(context) FROM {LIVE} replica WHERE model = :model", model=model)


def lock_choice(tx: Transaction) -> None:
    """Workers choose models one at a time. Workers that chose together would all pick the same unserved model."""
    tx.execute("SELECT pg_advisory_xact_lock(:lock, 0)", lock=_CHOOSING_LOCK)


def set_next_model(tx: Transaction, worker_id: str, model: str | None) -> None:
    tx.execute("UPDATE workers SET next_model = :model WHERE id = :id", id=worker_id, model=model)
