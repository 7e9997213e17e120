"""Works out which rows of `workers` are restarts of one worker, since each start has an id of its own."""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from headrace.storage.postgres import replicas
from headrace.storage.postgres.worker_rows import RUNNING, WorkerRow

# Three heartbeats. A killed worker counts as alive for a whole lease, and may restart many times in that time.
_SILENT_SECONDS = 6
_VANISHED = "It ended without a word, as a process does when it is killed. Memory may have run out."


class Restarts(NamedTuple):
    """`last_error` is the latest error among the starts that this start replaced."""

    replaced_by: str | None
    restarts: int
    last_error: str | None


def by_worker(workers: list[WorkerRow]) -> dict[str, Restarts]:
    found = {}
    for starts in _runs(workers):
        last_error = None
        for restarts, worker in enumerate(starts):
            successor = None if worker is starts[-1] else starts[restarts + 1].id
            found[worker.id] = Restarts(successor, restarts, last_error)
            last_error = _error_of(worker) or last_error
    return found


def _runs(workers: list[WorkerRow]) -> Iterator[list[WorkerRow]]:
    """Each worker's starts. A start follows the last to have ended before it, on its host and with its models."""
    by_place: dict[tuple[str, frozenset[str]], list[list[WorkerRow]]] = defaultdict(list)
    for worker in sorted(workers, key=attrgetter("created_at")):
        runs = by_place[worker.host, frozenset(replicas.of_worker(worker))]
        vacant = [run for run in runs if _has_ended(run[-1]) and run[-1].seen_at <= worker.created_at]
        if vacant:
            max(vacant, key=lambda run: run[-1].seen_at).append(worker)
        else:
            runs.append([worker])
    for runs in by_place.values():
        yield from runs


def _has_ended(worker: WorkerRow) -> bool:
    return worker.state not in RUNNING or worker.silence.total_seconds() > _SILENT_SECONDS


def _error_of(ended: WorkerRow) -> str | None:
    return ended.error if ended.state in ("failed", "stopped") else _VANISHED
