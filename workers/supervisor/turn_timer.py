"""Ends a model's turn when another of the worker's models should have the device."""

import logging
import math
import time

from headrace.storage.postgres import replicas
from headrace.storage.postgres.database import Database, Transaction
from headrace.workers.consumer import guarded
from headrace.workers.inference.session import EngineSession
from headrace.workers.supervisor.schedule import Schedule

_POLL_SECONDS = 0.25
# A poll reads every worker's row, so past this many workers, each polls less often.
_SMALL_FLEET = 8
# An idle model keeps its turn for this long, since jobs that are submitted together are planned a moment apart.
_LINGER_SECONDS = 1

log = logging.getLogger(__name__)


class TurnTimer:
    def __init__(self, db: Database, schedule: Schedule, session: EngineSession, turn_seconds: float) -> None:
        self.was_cut = False
        self._db = db
        self._schedule = schedule
        self._session = session
        self._worker = schedule.worker
        self._history = schedule.histories[schedule.worker.model]
        self._turn_seconds = turn_seconds
        self._began_at = self._busy_at = time.monotonic()
        self._is_loading = True
        self._cut_at = math.inf
        self._fleet_size = 0
        # For each other model, since when it has had work, and since when it has had work and no worker.
        self._wanted_since: dict[str, float] = {}
        self._unserved_since: dict[str, float] = {}

    def run(self) -> None:
        while time.monotonic() <= self._cut_at:
            time.sleep(_POLL_SECONDS * max(1, self._fleet_size / _SMALL_FLEET))
            if self._is_loading and self._worker.state == "ready":
                # A load is no part of the turn, or a slow load would leave no time for rows.
                self._is_loading = False
                self._history.load_seconds = time.monotonic() - self._began_at
                self._unserved_since = {}
            if self._schedule.next_model is None:
                guarded(self._poll)
        log.info("Its turn is over, so what is unfinished is handed back.", extra={"model": self._worker.model})
        self.was_cut = True
        self._session.stop()

    def _poll(self) -> None:
        if self._successor(self._db) is None:
            return
        with self._db.transaction() as tx:
            replicas.lock_choice(tx)
            successor = self._successor(tx)
            if successor is None:
                return
            replicas.set_next_model(tx, self._worker.id, successor)
        log.info("The next turn is that of '%s'.", successor, extra={"model": self._worker.model})
        self._schedule.next_model = successor
        self._session.drain()
        drain_seconds = 0 if self._is_loading else self._turn_seconds * self._history.time_factor
        self._cut_at = time.monotonic() + drain_seconds

    def _successor(self, db: Transaction) -> str | None:
        now = self._history.ended_at = time.monotonic()
        wanted = self._schedule.wanted(db)
        self._fleet_size = sum(wanted.values())
        if self._worker.model in wanted or self._session.leases.all():
            self._busy_at = now
        peers = wanted.pop(self._worker.model, 0)
        self._wanted_since = {base: self._wanted_since.get(base, now) for base in wanted}
        self._unserved_since = {base: self._unserved_since.get(base, now) for base in wanted if not wanted[base]}
        return next((base for base in wanted if self._is_due(base, wanted[base], peers, now)), None)

    def _is_due(self, base: str, workers: int, peers: int, now: float) -> bool:
        """`workers` counts the other workers that have `base`, and `peers` the others that have this turn's model."""
        waited = now - self._wanted_since[base]
        unserved = now - self._unserved_since.get(base, now)
        if min(now - self._busy_at, waited) > _LINGER_SECONDS:
            # Work that another worker would finish before this worker had loaded the model is left to that worker.
            load_seconds = self._schedule.histories[base].load_seconds or self._history.load_seconds
            return not workers or (not self._is_loading and waited > load_seconds)
        if self._is_loading:
            return unserved > 2 * self._turn_seconds * self._history.time_factor
        # Without this worker, this turn's model would still have more workers than `base` has now.
        return peers > workers or unserved > self._turn_seconds
