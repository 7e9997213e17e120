"""What a worker remembers of its models from one turn to the next, and whose turn comes next."""

import math
import os
import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from headrace.base.ids import new_id
from headrace.base.settings import Settings
from headrace.storage.postgres import replicas
from headrace.storage.postgres.database import Transaction
from headrace.storage.postgres.worker_rows import WorkerReport, unloaded

_LONGEST_BACKOFF_SECONDS = 900
# Weights may be put back, or an adapter mended, so what a load found is not believed for ever.
_MEMORY_SECONDS = 600


@dataclass
class ModelHistory:
    """One model's turns so far."""

    ended_at: float = -math.inf
    load_seconds: float = 0
    # The loads that have failed in a row, and when the model may be tried again.
    failures: int = 0
    retry_at: float = 0
    # After a failed load the engine starts afresh, in case the warm start was the cause.
    starts_cold: bool = False
    # This multiplies the time that the model has to load or to drain, so that a slow load or a long row does end.
    time_factor: int = 1
    shortcut_deaths: Mapping[str, int] = field(default_factory=dict)


class Schedule:
    """The only message between processes: a turn sends it to the supervisor, which forks the next turn with it."""

    def __init__(self, settings: Settings, bases: Sequence[str]) -> None:
        self.histories = {base: ModelHistory() for base in bases}
        models = {name: unloaded(base) for base in bases for name in (base, *settings.adapters_of(base))}
        self.worker = WorkerReport(
            id=new_id("worker_"), host=socket.gethostname(), pid=os.getpid(), model=bases[0], models=models
        )
        self.settled: dict[str, Mapping[str, object]] = {}
        self.next_model: str | None = None
        self.is_loading = False
        # Once this is set, no turn follows.
        self.exit_code: int | None = None
        self._first_backoff_seconds = settings.lease_seconds

    @property
    def takes_turns(self) -> bool:
        return len(self.histories) > 1

    @property
    def has_failed(self) -> bool:
        return all(history.failures for history in self.histories.values())

    def begin(self, model: str) -> None:
        """Start a new report, which keeps only what earlier loads found."""
        last = self.worker
        self.worker = WorkerReport(id=last.id, host=last.host, pid=last.pid, model=model, models=last.models)

    def wanted(self, db: Transaction) -> dict[str, int]:
        """The bases that have work for this worker, best first, each with its count of other workers."""
        workers: dict[str, int] = {}
        for demand in filter(self._could_serve, replicas.demand(db, self.worker.models, self.worker.id)):
            base = self.worker.models[demand.model]["base"]
            workers[base] = min(demand.workers, workers.get(base, demand.workers))
        best_first = sorted(workers, key=lambda base: (workers[base], self.histories[base].ended_at))
        return {base: workers[base] for base in best_first}

    def _could_serve(self, demand: replicas.Demand) -> bool:
        info = self.worker.models[demand.model]
        history = self.histories[info["base"]]
        if history.failures:
            return time.monotonic() >= history.retry_at
        if time.monotonic() - history.ended_at > _MEMORY_SECONDS:
            return True
        return not info["error"] and (info["pin"] is None or demand.pin in (None, info["pin"]))

    def idle_choice(self, workers: Mapping[str, int]) -> str:
        """The model to load while none has work. The model that had work last is the likeliest to get more."""
        past = self.histories
        return min(past, key=lambda base: (past[base].failures, workers.get(base, 0), -past[base].ended_at))

    def note_failed_load(self) -> None:
        history = self.histories[self.worker.model]
        backoff = self._first_backoff_seconds * 2 ** min(history.failures, 16)
        history.failures += 1
        history.retry_at = time.monotonic() + min(backoff, _LONGEST_BACKOFF_SECONDS)
        history.starts_cold = True

    def as_settled(self, settings: Settings) -> Settings:
        """A hub's branch may move between turns, which would strand the jobs that are half done."""
        models = {name: model.model_copy(update=self.settled.get(name)) for name, model in settings.models.items()}
        return settings.model_copy(update={"models": models})
