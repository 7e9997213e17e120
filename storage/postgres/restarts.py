"""Which workers are one worker, started again. Each start has an id of its own."""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from headrace.storage.postgres import replicas
from headrace.storage.postgres.database import Row

# Three heartbeats. One that was killed counts as alive for a whole lease, and may be started many times in that.
_SILENT_SECONDS = 6
_VANISHED = "It ended without a word, as a process does when it is killed. Memory may have run out."


class Life(NamedTuple):
    """`last_error` is the latest of those that it replaced."""

    replaced_by: str | None
    restarts: int
    last_error: str | None


def lives(workers: list[Row]) -> dict[str, Life]:
    found = {}
    for starts in _runs(workers):
        last_error = None
        for restarts, worker in enumerate(starts):
            successor = starts[restarts + 1].id if worker is not starts[-1] else None
            found[worker.id] = Life(successor, restarts, last_error)
            last_error = _error_of(worker) or last_error
    return found


def _runs(workers: list[Row]) -> Iterator[list[Row]]:
    """A worker follows the last to have ended before it began, on its host and with its models."""
    by_place: dict[tuple[str, frozenset[str]], list[list[Row]]] = defaultdict(list)
    for worker in sorted(workers, key=attrgetter("created_at")):
        runs = by_place[worker.host, frozenset(replicas.of_worker(worker))]
        vacant = [run for run in runs if _has_ended(run[-1]) and run[-1].seen_at <= worker.created_at]
        if vacant:
            max(vacant, key=lambda run: run[-1].seen_at).append(worker)
        else:
            runs.append([worker])
    for runs in by_place.values():
        yield from runs


def _has_ended(worker: Row) -> bool:
    return worker.state not in ("loading", "ready") or worker.silence.total_seconds() > _SILENT_SECONDS


def _error_of(ended: Row) -> str | None:
    error: str | None = ended.error if ended.state in ("failed", "stopped") else _VANISHED
    return error
