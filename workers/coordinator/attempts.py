"""Shares a coordinator's threads between jobs and between owners.

Large jobs get only some of the threads, so a small one never waits for them. A job's bytes only suggest its size,
since a file may expand and a template may repeat it. So a job counts as small while it is quick.
"""

import math
import sys
import threading
import time
from dataclasses import dataclass, field

from headrace.base.errors import HeadraceError
from headrace.base.settings import MIB
from headrace.jobs.job import Job, Status
from headrace.storage.postgres import catalog, fleet
from headrace.storage.postgres.database import Database
from headrace.storage.postgres.keys import OPERATOR
from headrace.storage.postgres.transitions import jobs

THREADS = 4
SMALL_BYTES = 16 * MIB
_LARGE_THREADS = 2
_THREADS_PER_OWNER = 3
_QUICK_CPU_SECONDS = 2
_QUICK_SECONDS = 30
# An attempt has got past the cause of its job's wait once it has worked this much longer than the last that met it.
_MARGIN_SECONDS = 2
_MARGIN_FACTOR = 1.25
_MOST_REMEMBERED = 1000


class Preempted(Exception):
    """The job is large, and has to wait for a thread that large jobs may use."""


def cancelled_unread() -> HeadraceError:
    return HeadraceError("The job was cancelled before its input was read, so it has no rows.", code="batch_cancelled")


@dataclass(eq=False)
class Attempt:
    """One try at planning or assembling a job."""

    job: Job
    status: Status
    is_large: bool
    has_rows: bool
    is_preempted: bool = False
    # The time up to its latest checkpoint. An attempt that waits for a server passes none.
    worked_seconds: float = 0
    # If its job shows why it was postponed, the work after which that is taken to be over.
    wait_ends_after: float = math.inf
    began_at: float = field(default_factory=time.monotonic)
    began_at_cpu: float = field(default_factory=time.thread_time)

    def is_quick(self) -> bool:
        """Call this only on the attempt's own thread, since it reads that thread's CPU time."""
        cpu_seconds = time.thread_time() - self.began_at_cpu
        return cpu_seconds < _QUICK_CPU_SECONDS and time.monotonic() - self.began_at < _QUICK_SECONDS


class Attempts:
    def __init__(self, db: Database, lease_seconds: float) -> None:
        self._db = db
        self._lease = lease_seconds
        self._lock = threading.Lock()
        # Oldest first. The list is replaced and never changed in place, since other threads read it.
        self.running: list[Attempt] = []
        # How long each postponed job worked when it was last tried again. A full disk stops each try only late.
        self._retried_seconds: dict[str, float] = {}

    def begin(self) -> Attempt | None:
        with self._lock:
            most_bytes = sys.maxsize if len(self._large()) < _LARGE_THREADS else SMALL_BYTES
            serving = [attempt.job.owner for attempt in self.running]
            job = jobs.claim(self._db, self._lease, most_bytes, serving, _THREADS_PER_OWNER)
            if job is None:
                return None
            attempt = Attempt(job, job.status, job.work_bytes > SMALL_BYTES, job.plan_key is not None)
            if job.wait:
                attempt.wait_ends_after = _MARGIN_SECONDS + _MARGIN_FACTOR * self._retried_seconds.pop(job.id, 0)
            self.running = [*self.running, attempt]
            return attempt

    def end(self, attempt: Attempt) -> None:
        with self._lock:
            self.running = [other for other in self.running if other is not attempt]
            if attempt.job.wait:
                self._retried_seconds[attempt.job.id] = attempt.worked_seconds
            if len(self._retried_seconds) > _MOST_REMEMBERED:
                del self._retried_seconds[next(iter(self._retried_seconds))]

    def check(self, attempt: Attempt) -> None:
        """Called at each checkpoint. Raises if the attempt should not go on."""
        attempt.worked_seconds = time.monotonic() - attempt.began_at
        if attempt.is_preempted:
            raise Preempted
        if not (attempt.is_large or attempt.is_quick()):
            with self._lock:
                if len(self._large()) >= _LARGE_THREADS:
                    raise Preempted
                attempt.is_large = True
        if attempt.is_large and attempt.status == Status.CANCELLING and not attempt.has_rows:
            # A job whose rows have begun to run is planned to its end, so that it keeps their answers.
            attempt.has_rows = bool(catalog.get(self._db, OPERATOR, attempt.job.id).total)
            if not attempt.has_rows:
                raise cancelled_unread()

    def renew(self) -> None:
        """Renew the leases, end waits that are over, and learn of cancelled jobs and of other owners' waiting jobs."""
        for attempt in self.running:
            status = jobs.renew(self._db, attempt.job, self._lease)
            attempt.is_preempted |= status is None
            attempt.status = status or attempt.status
            if attempt.worked_seconds > attempt.wait_ends_after:
                jobs.end_wait(self._db, attempt.job)
                attempt.wait_ends_after = math.inf
        large = self._large()
        owners = {attempt.job.owner for attempt in large}
        if len(large) == _LARGE_THREADS and len(owners) == 1:
            # The newest attempt has the least work to lose.
            large[-1].is_preempted |= fleet.large_job_waits(self._db, SMALL_BYTES, other_than=owners.pop())

    def _large(self) -> list[Attempt]:
        return [attempt for attempt in self.running if attempt.is_large]
