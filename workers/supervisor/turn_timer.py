"""Says when a model's turn is over."""

import logging
import math
import time

from headrace.storage.postgres import replicas
from headrace.storage.postgres.database import Database, Transaction
from headrace.workers.consumer import guarded
from headrace.workers.inference.worker import Worker
from headrace.workers.supervisor.schedule import Rota

_LOOK_SECONDS = 0.25
# A look reads every worker's row, so past this many, each looks less often.
_SMALL_FLEET = 8
# Jobs that are submitted together are planned a moment apart.
_LINGER_SECONDS = 1

log = logging.getLogger(__name__)


class Umpire:
    def __init__(self, db: Database, rota: Rota, worker: Worker, model: str, turn_seconds: float) -> None:
        self.was_cut = False
        self._db = db
        self._rota = rota
        self._worker = worker
        self._model = model
        self._record = rota.records[model]
        self._turn_seconds = turn_seconds
        self._began_at = self._busy_at = time.monotonic()
        self._is_loading = True
        self._cut_at = math.inf
        self._others = 0
        # Since when each other model has had work, and since when with no worker.
        self._wanted_since: dict[str, float] = {}
        self._unserved_since: dict[str, float] = {}

    def run(self) -> None:
        while not self.was_cut:
            time.sleep(_LOOK_SECONDS * max(1, self._others / _SMALL_FLEET))
            if self._is_loading and self._worker.session.loaded:
                self._begin()
            if self._rota.chosen is None:
                guarded(self._look)
            if time.monotonic() > self._cut_at:
                log.info("Its turn is over, so what is unfinished is handed back.", extra={"model": self._model})
                self.was_cut = True
                self._worker.session.stop()

    def _begin(self) -> None:
        """A load is no part of the turn, or a slow one would leave no time for rows."""
        self._is_loading = False
        self._record.load_seconds = time.monotonic() - self._began_at
        self._unserved_since = {}

    def _look(self) -> None:
        if self._successor(self._db) is None:
            return
        with self._db.transaction() as tx:
            replicas.choose_alone(tx)
            successor = self._successor(tx)
            if successor is None:
                return
            replicas.reserve(tx, self._rota.worker_id, successor)
        log.info("The next turn is that of '%s'.", successor, extra={"model": self._model})
        self._rota.chosen = successor
        self._worker.session.drain()
        self._cut_at = time.monotonic() + (0 if self._is_loading else self._turn_seconds * self._record.stretch)

    def _successor(self, db: Transaction) -> str | None:
        now = time.monotonic()
        self._rota.seats = self._worker.heartbeat.seats
        self._record.ended_at = now
        wanted = self._rota.wanted(replicas.needs(db, self._rota.seats, self._rota.worker_id))
        self._others = sum(wanted.values())
        own_crew = wanted.pop(self._model, None)
        if own_crew is not None or self._worker.leases.all():
            self._busy_at = now
        self._wanted_since = {base: self._wanted_since.get(base, now) for base in wanted}
        self._unserved_since = {base: self._unserved_since.get(base, now) for base in wanted if not wanted[base]}
        return next((base for base, crew in wanted.items() if self._is_due(base, crew, own_crew or 0, now)), None)

    def _is_due(self, base: str, crew: int, own_crew: int, now: float) -> bool:
        unserved = now - self._unserved_since.get(base, now)
        if now - max(self._busy_at, self._wanted_since[base]) > _LINGER_SECONDS:
            # Work that another worker would finish before this one had loaded is left to it.
            load_seconds = self._rota.records[base].load_seconds or self._record.load_seconds
            return not crew or (not self._is_loading and now - self._wanted_since[base] > load_seconds)
        if self._is_loading:
            return unserved > 2 * self._turn_seconds * self._record.stretch
        # With this worker gone, its model would still have more workers than the other has now.
        return own_crew > crew or unserved > self._turn_seconds
