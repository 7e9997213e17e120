"""Sorts large jobs' outcomes while the jobs run, so that little is left to do when the last row is answered.

Presorting holds no lease and stores nothing. Without it, a coordinator sorts the whole job and gets the same result.
"""

import threading
from contextlib import suppress

from headrace.base.errors import Unavailable
from headrace.jobs.job import Job, Status
from headrace.storage.collector import Collector
from headrace.storage.postgres import catalog
from headrace.storage.services import Services

# A smaller job is sorted whole in well under a second.
LEAST_ROWS = 10_000
# A presorted job holds memory and scratch disk until it ends, so only jobs that workers are serving are chosen.
_MOST_JOBS = 2


class _Slot:
    """One job's collector. The slot stays, empty, once that is taken or has failed, so the job is not begun again."""

    def __init__(self, collector: Collector) -> None:
        self._collector: Collector | None = collector
        self._lock = threading.Lock()

    def advance(self) -> None:
        with self._lock:
            # An error other than an outage may leave half a shard in the collector, which is then dropped.
            collector, self._collector = self._collector, None
            if collector:
                with suppress(Unavailable):
                    collector.advance()
            self._collector = collector

    def take(self) -> Collector | None:
        with self._lock:
            collector, self._collector = self._collector, None
            return collector


class Presorter:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._slots: dict[str, _Slot] = {}

    def advance(self) -> None:
        self._slots = {
            job.id: self._slots.get(job.id) or _Slot(Collector(self._services, job))
            for job in catalog.being_served(self._services.db, LEAST_ROWS, _MOST_JOBS)
            if job.status == Status.IN_PROGRESS or job.id in self._slots
        }
        for slot in self._slots.values():
            slot.advance()

    def take(self, job: Job) -> Collector:
        slot = self._slots.get(job.id)
        return (slot and slot.take()) or Collector(self._services, job)

    def give_up(self) -> None:
        """Free the scratch disk for work that cannot wait."""
        for slot in self._slots.values():
            slot.take()
