"""Tells Postgres that a worker is alive, and learns which of its leases still stand."""

import logging
import threading
import time

from headrace.base.settings import Settings
from headrace.storage.postgres import fleet
from headrace.storage.postgres.database import Database
from headrace.storage.postgres.transitions import shards
from headrace.storage.postgres.worker_rows import WorkerReport, WorkerState
from headrace.workers.consumer import guarded
from headrace.workers.inference.leases import Leases

# Past this many workers, each writes less often, so that the load on Postgres stays level.
_SMALL_FLEET = 100
_RECOUNT_SECONDS = 30

log = logging.getLogger(__name__)


class Heartbeat:
    """Writes `worker` as it stands. Other threads replace that report's fields, and never change one in place."""

    def __init__(self, settings: Settings, leases: Leases, worker: WorkerReport) -> None:
        self.slowdown = 1.0
        self.tokens = 0
        self._worker = worker
        # The heartbeat has a connection of its own, so that a slow write cannot delay a renewal.
        self._db = Database(settings.required("database_url"), 1)
        self._lease_seconds = settings.lease_seconds
        self._leases = leases
        self._reporting = threading.Lock()
        self._reported_at = time.monotonic()
        self._reported_tokens = 0
        self._counted_at = 0.0

    def announce(self, state: WorkerState, error: str | None = None) -> None:
        self._worker.error, self._worker.state = error, state
        guarded(self._report)

    def run(self) -> None:
        while True:
            # A renewal is also how a worker hears of a cancel.
            time.sleep(min(2 * self.slowdown, self._lease_seconds / 4))
            guarded(self._renew)
            guarded(self._report)

    def _renew(self) -> None:
        if held := self._leases.all():
            renewed = shards.renew(self._db, [shard.claim.lease for shard in held], self._lease_seconds)
            for shard in held:
                if shard.claim.lease not in renewed and not shard.lost:
                    # A shard that has just been finished has no lease either, and that is not worth a log line.
                    if shard.unanswered:
                        log.info("A lease was lost or cancelled.", extra=shard.context)
                    self._leases.drop(shard)

    def _report(self) -> None:
        with self._reporting:
            now, tokens = time.monotonic(), self.tokens
            self._worker.tokens_per_second = max(tokens - self._reported_tokens, 0) / max(now - self._reported_at, 1e-3)
            self._reported_at, self._reported_tokens = now, tokens
            fleet.report(self._db, self._worker, self._lease_seconds)
        if now - self._counted_at > _RECOUNT_SECONDS:
            self._counted_at = now
            self.slowdown = max(1, fleet.ready_count(self._db, self._worker.model) / _SMALL_FLEET)
