"""Tells Postgres that a worker is alive, and learns which of its leases still stand."""

import logging
import os
import socket
import threading
import time
from typing import Any

from headrace.base.ids import new_id
from headrace.base.settings import Settings
from headrace.jobs.waits import Wait
from headrace.storage.postgres import fleet
from headrace.storage.postgres.database import Database
from headrace.storage.postgres.replicas import ModelInfo
from headrace.storage.postgres.transitions import shards
from headrace.workers.consumer import guarded
from headrace.workers.engines.shortcuts import Standing
from headrace.workers.inference.leases import Leases

# Past this many workers, each writes less often, so that the load on Postgres stays level.
_SMALL_FLEET = 100
_CENSUS_SECONDS = 30

log = logging.getLogger(__name__)


class Heartbeat:
    def __init__(self, settings: Settings, leases: Leases, name: tuple[str, int] | None = None) -> None:
        """`name` is the id and the process of a worker that outlasts this process."""
        self.worker_id, pid = name or (new_id("worker_"), os.getpid())
        # Whether another model follows when this one's session ends.
        self.goes_on = False
        # Replaced and never changed, since other threads read it.
        self.seats: dict[str, ModelInfo] = {}
        self.slowdown = 1.0
        self.in_flight = 0
        self.tokens = 0
        self.shortcuts: dict[str, Standing] = {}
        self.waits: dict[str, Wait] = {}
        # Its own connection, so that a slow write cannot delay a renewal.
        self._db = Database(settings.required("database_url"), 1)
        self._lease = settings.lease_seconds
        self._leases = leases
        self._row: dict[str, Any] = {"host": socket.gethostname(), "pid": pid}
        self._reporting = threading.Lock()
        self._reported_at = time.monotonic()
        self._reported_tokens = 0
        self._counted_at = 0.0

    def announce(self, state: str, **values: Any) -> None:
        self._row |= {"state": state, **values}
        guarded(self._report)

    def sign_off(self, state: str, error: str | None = None) -> None:
        self.announce("loading" if self.goes_on else state, error=error)

    def run(self) -> None:
        while True:
            # A renewal is also how a worker hears of a cancel.
            time.sleep(min(2 * self.slowdown, self._lease / 4))
            guarded(self._renew)
            guarded(self._report)

    def _renew(self) -> None:
        if held := self._leases.all():
            standing = shards.renew(self._db, [shard.claim.lease for shard in held], self._lease)
            for shard in held:
                # A shard that was just finished has no lease either, and its recorder lets go of it.
                if shard.claim.lease not in standing and not shard.lost:
                    if shard.unanswered:
                        log.info("A lease was lost or cancelled.", extra=shard.context)
                    self._leases.drop(shard)

    def _report(self) -> None:
        if "state" not in self._row:
            return
        with self._reporting:
            now, tokens = time.monotonic(), self.tokens
            # A new engine counts from 0.
            rate = max(tokens - self._reported_tokens, 0) / max(now - self._reported_at, 0.001)
            self._reported_at, self._reported_tokens = now, tokens
            fleet.report(
                self._db,
                self.worker_id,
                self._lease,
                in_flight=self.in_flight,
                tokens_per_second=rate,
                shortcuts=self.shortcuts,
                waits=self.waits or None,
                models=self.seats or None,
                **self._row,
            )
        if time.monotonic() - self._counted_at > _CENSUS_SECONDS:
            self._counted_at = time.monotonic()
            self.slowdown = max(1, fleet.ready_count(self._db, self._row["model"]) / _SMALL_FLEET)
