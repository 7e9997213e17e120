"""Works out which rows of `workers` are restarts of one worker, since each start has an id of its own."""

from collections import defaultdict
from operator import attrgetter
from typing import NamedTuple

from headrace.storage.postgres import replicas
from headrace.storage.postgres.worker_rows import RUNNING, WorkerRow

# Three heartbeats. A killed worker counts as alive for a whole lease, and may restart many times in that time.
_SILENT_SECONDS = 6
_VANISHED = "It ended without a word, as a process does when it is killed. Memory may have run out."


class Restarts(NamedTuple):
    """`last_error` is the latest error among the starts that this start replaced."""

    replaced_by: str | None = None
    restarts: int = 0
    last_error: str | None = None


def by_worker(workers: list[WorkerRow]) -> dict[str, Restarts]:
    """A start replaces the last to have ended before it, on its host and with its models."""
    found = {worker.id: Restarts() for worker in workers}
    ended: dict[tuple[str, frozenset[str]], list[WorkerRow]] = defaultdict(list)
    for worker in sorted(workers, key=attrgetter("created_at")):
        unreplaced = ended[worker.host, frozenset(replicas.of_worker(worker))]
        if earlier := [other for other in unreplaced if other.seen_at <= worker.created_at]:
            last = max(earlier, key=attrgetter("seen_at"))
            unreplaced.remove(last)
            before = found[last.id]
            found[last.id] = before._replace(replaced_by=worker.id)
            error = last.error if last.state in ("failed", "stopped") else _VANISHED
            found[worker.id] = Restarts(restarts=before.restarts + 1, last_error=error or before.last_error)
        if worker.state not in RUNNING or worker.silence.total_seconds() > _SILENT_SECONDS:
            unreplaced.append(worker)
    return found
