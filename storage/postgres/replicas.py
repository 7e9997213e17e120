"""Which workers serve which models. A worker has a seat for each of its models, loaded or not."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple, NotRequired, TypedDict

from headrace.storage.postgres.database import Row, Transaction

_RUNNING = ("loading", "ready")
_CHOOSING_LOCK = 2

# The seats that can be used. A worker of an earlier release lists none, and has one.
LIVE = """(
    SELECT w.id, w.state, seat.key AS model, seat.value ->> 'pin' AS pin, seat.value -> 'kinds' AS kinds,
        (seat.value ->> 'context')::bigint AS context,
        seat.value ->> 'base' = w.model AS is_loaded,
        seat.value ->> 'base' = coalesce(w.next_model, w.model) AS is_chosen
    FROM workers w, jsonb_each(
        coalesce(w.models, jsonb_build_object(w.model, jsonb_build_object('base', w.model, 'pin', w.pin)))) seat
    WHERE w.state IN ('loading', 'ready') AND w.alive_until > now() AND seat.value ->> 'error' IS NULL)"""

# Of a row of `jobs`. Answers are reused only on the same revision, which only a worker that has loaded the model knows.
AWAITS_MODEL = f"""jobs.status = 'validating' AND jobs.reuse_id IS NOT NULL
    AND NOT EXISTS (SELECT FROM {LIVE} seat WHERE seat.model = jobs.model AND seat.pin IS NOT NULL)"""


class ModelInfo(TypedDict):
    """`base` is the model whose engine runs it. The rest is from its latest load."""

    base: str
    pin: str | None
    error: str | None
    kinds: list[str] | None
    context: NotRequired[int | None]


def unloaded(base: str, error: str | None = None) -> ModelInfo:
    # JSONB holds neither a NUL nor half of a character.
    error = error and error[:2000].replace("\0", " ").encode("utf-8", "backslashreplace").decode()
    return {"base": base, "pin": None, "error": error, "kinds": None}


class Replica(NamedTuple):
    """A worker, as one of its models sees it. The state `standby` means that another model has the turn."""

    worker: Row
    state: str
    base: str
    pin: str | None
    error: str | None
    kinds: list[str] | None
    context: int | None = None


def of_worker(worker: Row) -> dict[str, Replica]:
    if worker.models is None:
        return {worker.model: Replica(worker, worker.state, worker.model, worker.pin, worker.error, None)}
    return {name: Replica(worker, _state(worker, seat), **seat) for name, seat in worker.models.items()}


def _state(worker: Row, seat: ModelInfo) -> str:
    if worker.state not in _RUNNING:
        return str(worker.state)
    if seat["error"]:
        return "failed"
    return worker.state if seat["base"] == worker.model else "standby"


def by_model(workers: Iterable[Row]) -> defaultdict[str, list[Replica]]:
    found = defaultdict(list)
    for worker in workers:
        for name, seated in of_worker(worker).items():
            found[name].append(seated)
    return found


class Need(NamedTuple):
    """Jobs with shards that nobody holds. `crew` counts the other workers that have their model, or soon will."""

    model: str
    pin: str | None
    crew: int


_PENDING = """ended_at IS NULL AND status = 'in_progress' AND model = ANY(:models)
    AND EXISTS (SELECT FROM shards WHERE job_id = jobs.id AND status = 'pending')"""


def needs(db: Transaction, models: Collection[str], worker_id: str) -> list[Need]:
    """That of the oldest job comes first."""
    statement = f"""
        SELECT model, pin, (
            SELECT count(*) FROM {LIVE} seat
            WHERE seat.model = waiting.model AND is_chosen AND id <> :worker AND (seat.pin = waiting.pin) IS NOT FALSE)
        FROM (
            SELECT model, pin, min(sort_key) AS oldest FROM jobs
            WHERE ({_PENDING}) OR (ended_at IS NULL AND model = ANY(:models) AND {AWAITS_MODEL})
            GROUP BY model, pin) waiting
        ORDER BY oldest"""
    return [Need(*row) for row in db.all(statement, models=list(models), worker=worker_id)]


def with_work(db: Transaction, models: Collection[str]) -> set[str]:
    return {row.model for row in db.all(f"SELECT DISTINCT model FROM jobs WHERE {_PENDING}", models=list(models))}


def crews(db: Transaction, worker_id: str) -> dict[str, int]:
    """How many other workers have each model, or soon will."""
    statement = f"SELECT model, count(*) FROM {LIVE} seat WHERE is_chosen AND id <> :worker GROUP BY model"
    return dict(db.all(statement, worker=worker_id))


def kinds_of(db: Transaction, model: str) -> list[str] | None:
    """What a model does on any live worker. None unless each of them knows."""
    known = [row.kinds for row in db.all(f"SELECT DISTINCT kinds FROM {LIVE} seat WHERE model = :model", model=model)]
    return list(dict.fromkeys(kind for kinds in known for kind in kinds)) if known and None not in known else None


def pins_of(db: Transaction, model: str) -> list[str]:
    """Those of its live workers, the commonest first."""
    statement = f"""
        SELECT pin FROM {LIVE} seat WHERE model = :model AND pin IS NOT NULL GROUP BY pin ORDER BY count(*) DESC, pin"""
    return [row.pin for row in db.all(statement, model=model)]


def context_of(db: Transaction, model: str) -> int | None:
    """The most tokens that any of its live workers takes in a row."""
    context: int | None = db.one(
        f"SELECT min(context) AS tokens FROM {LIVE} seat WHERE model = :model", model=model
    ).tokens
    return context


def choose_alone(tx: Transaction) -> None:
    """Until the transaction ends. Workers that chose together would all see the same model without one."""
    tx.all("SELECT pg_advisory_xact_lock(:lock, 0)", lock=_CHOOSING_LOCK)


def reserve(tx: Transaction, worker_id: str, model: str) -> None:
    tx.all("UPDATE workers SET next_model = :model WHERE id = :id", id=worker_id, model=model)
