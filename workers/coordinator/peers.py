"""Coordinators lend their idle cores to one another.

An errand and its output pass through S3, and a row in Postgres says where they are. Nothing depends on a peer: if none
takes an errand, or none finishes it in time, its sender runs it.
"""

import hashlib
import math
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from headrace.base.errors import HeadraceError
from headrace.base.ids import new_id
from headrace.formats.checkpoints import checked_by
from headrace.jobs.job import Job
from headrace.storage.postgres import catalog, errands
from headrace.storage.s3.streams import open_object
from headrace.storage.services import Services
from headrace.workers.consumer import guarded
from headrace.workers.coordinator import errand_wire
from headrace.workers.coordinator.helpers import Helpers

_MOST_SEATS = 16
_POLL_SECONDS = 0.05
_IDLE_POLL_SECONDS = 0.5
# A coordinator that has taken no errand for this long looks for one less often.
_BUSY_SECONDS = 2
_REPORT_SECONDS = 2
# An errand that no peer has taken by now is withdrawn.
_OFFER_SECONDS = 1.5
# The settings that an errand's output depends on.
_SHARED_SETTINGS = {"models", "max_line_bytes"}
_SHARED_CODE = ("base", "formats", "jobs")


class Peers:
    def __init__(self, services: Services, helpers: Helpers) -> None:
        self._services = services
        self._db = services.db
        self._helpers = helpers
        self._id = new_id("coordinator_")
        self._cores = helpers.count + 1
        # Cores that others have, as last counted.
        self._others_cores = 0
        self._reported_at = self._served_at = self._shunned_until = -math.inf
        self._sending = ThreadPoolExecutor(_MOST_SEATS, "send-errand")
        self._serving = ThreadPoolExecutor(self._cores, "serve-errand")
        self._sent: set[Future[bytes | None]] = set()
        self._free_cores = threading.Semaphore(self._cores)

    @cached_property
    def _build(self) -> str:
        """Only coordinators with the same code and settings work together, which an upgrade must not upset."""
        digest = hashlib.sha256(self._services.settings.model_dump_json(include=_SHARED_SETTINGS).encode())
        for package in _SHARED_CODE:
            (folder,) = import_module(f"headrace.{package}").__path__
            for path in sorted(Path(folder).rglob("*.py")):
                digest.update(path.read_bytes())
        return digest.hexdigest()

    def for_job(self, job: Job) -> "_ForJob":
        return _ForJob(self, job)

    def seats(self) -> int:
        """A peer has a second errand on its way while it runs one."""
        return min(2 * self._others_cores, _MOST_SEATS)

    def has_room(self) -> bool:
        return len(self._sent) < self.seats() and time.monotonic() > self._shunned_until

    def send(self, job: Job, errand: bytes) -> Future[bytes | None]:
        self._sent.add(sent := self._sending.submit(self._output_from_peer, job, errand))
        sent.add_done_callback(self._sent.discard)
        return sent

    def _output_from_peer(self, job: Job, errand: bytes) -> bytes | None:
        store, key = self._services.store, f"{catalog.folder(job.id)}{new_id('errand-')}"
        output = None
        with suppress(HeadraceError):  # The sweep removes what an outage leaves.
            store.put(key, errand)
            errands.offer(self._db, key, self._build, self._id)
            if self._is_done(key):
                output = open_object(store, _output_key(key)).read()
            errands.remove(self._db, key)
            store.delete([key, _output_key(key)])
        return output

    def _is_done(self, key: str) -> bool:
        offered_at, lease = time.monotonic(), self._services.settings.lease_seconds
        while (status := errands.status_of(self._db, key)) in ("offered", "taken"):
            time.sleep(_POLL_SECONDS)
            if time.monotonic() - offered_at > (_OFFER_SECONDS if status == "offered" else lease):
                # The peers are busy or gone, and each errand that waits for them holds the job up.
                self._shunned_until = time.monotonic() + _OFFER_SECONDS * 4
                return False
        return status == "done"

    def serve(self) -> None:
        """Take another coordinator's errand, or else wait a little."""
        is_busy = time.monotonic() - self._served_at < _BUSY_SECONDS
        pause = _POLL_SECONDS if is_busy else _IDLE_POLL_SECONDS
        try:
            self._report()
            if self._others_cores and self._start_one():
                self._served_at, pause = time.monotonic(), 0
        finally:
            time.sleep(pause)

    def _report(self) -> None:
        if time.monotonic() - self._reported_at > _REPORT_SECONDS:
            self._reported_at = time.monotonic()
            self._others_cores = errands.report(self._db, self._id, self._build, self._cores, 3 * _REPORT_SECONDS)

    def _start_one(self) -> bool:
        if not self._free_cores.acquire(timeout=_POLL_SECONDS):
            return True
        key = None
        try:
            key = errands.take(self._db, self._build, self._id)
        finally:
            if key is None:
                self._free_cores.release()
        if key:
            self._serving.submit(guarded, partial(self._run, key))
        return key is not None

    def _run(self, key: str) -> None:
        store = self._services.store
        try:
            output = self._output_of(open_object(store, key).read())
            if output:
                store.put(_output_key(key), output)
        finally:
            self._free_cores.release()
        errands.finish(self._db, key, is_done=bool(output))

    def _output_of(self, errand: bytes) -> bytes | None:
        """Gives up when the errand's sender would have."""
        seconds = self._services.settings.lease_seconds
        deadline = time.monotonic() + seconds
        if self._helpers.has_idle_one:
            sent = self._helpers.take(errand)
            with suppress(TimeoutError):
                return sent.result(seconds)
            sent.cancel()
            return None

        def check() -> None:
            if time.monotonic() > deadline:
                raise errand_wire.Abandoned

        with checked_by(check):
            return errand_wire.run(errand, self._helpers.bench)


class _ForJob(NamedTuple):
    """The peers, as one job's `Hands`."""

    peers: Peers
    job: Job

    def seats(self) -> int:
        return self.peers.seats()

    def has_room(self) -> bool:
        return self.peers.has_room()

    def take(self, errand: bytes) -> Future[bytes | None]:
        return self.peers.send(self.job, errand)


def _output_key(key: str) -> str:
    return f"{key}-output"
