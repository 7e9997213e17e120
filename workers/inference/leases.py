"""The shards that a worker holds, and the recording of their outcomes. None of this runs on the engine's loop."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from typing import TypeVar

from headrace.base.errors import LeaseLost, Unavailable
from headrace.jobs import endpoints
from headrace.jobs.outcomes import label_index
from headrace.jobs.outcomes.tally import Tally
from headrace.jobs.records import SEGMENT, Outcome, Task
from headrace.storage import outcomes
from headrace.storage.outages import wait_out
from headrace.storage.postgres import budgets, catalog, history
from headrace.storage.postgres.transitions import jobs, shards
from headrace.storage.postgres.transitions.shards import Claim, Lease
from headrace.storage.services import Services
from headrace.storage.tickets import COORDINATOR
from headrace.workers.engines.protocol import JobTerms
from headrace.workers.inference.budget import Budget
from headrace.workers.inference.meter import Meter

_WRITERS = 4
# Past this many answered shards that are not yet recorded, storage is the limit, and claiming waits.
_MOST_UNRECORDED = 8
_RECORDED = Task([], [], b"")

T = TypeVar("T")
log = logging.getLogger(__name__)


class Shard:
    """A leased shard. The engine's loop appends to `answered`, and a recorder takes from it."""

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.endpoint = endpoints.BY_PATH[claim.endpoint]
        self.context = {"job": claim.job_id, "shard": claim.id}
        self.isolated = claim.strikes >= shards.STRIKES_TO_ISOLATE
        self.terms = JobTerms(claim.is_table, claim.prompt_time)
        self.tasks: list[Task] = []
        self.has_labels = False
        self.todo: list[int] = []
        self.answered: deque[Outcome] = deque()
        self.unanswered = -1
        self.unrecorded = 0
        self.in_flight = 0
        self.lost = False
        # An unwanted shard is given back, since this worker cannot answer it and another might.
        self.is_unwanted = False
        self.sequence = 0
        self.recorded_at = time.monotonic()
        self.recording = threading.Lock()
        self.queued = False
        # All of a job's shards on this worker share one budget.
        self.budget: Budget | None = None

    @property
    def is_within_budget(self) -> bool:
        return self.budget is None or self.budget.has_room

    def count_in_flight(self, body: bytes, rows: int) -> None:
        """`rows` is 1 when a row starts, and -1 when it leaves the engine."""
        self.in_flight += rows
        if self.budget:
            self.budget.count_in_flight(body, rows)


class Leases:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._shards: dict[Lease, Shard] = {}
        self._writers = ThreadPoolExecutor(_WRITERS, "record")
        self._changed = threading.Condition()
        self._meter = Meter()

    def all(self) -> list[Shard]:
        return list(self._shards.values())

    def take(self, claim: Claim) -> Shard:
        """Hold a claimed shard, and read what is left of it."""
        if not self._shards:
            self._meter.begin()
        shard = Shard(claim)
        if claim.token_budget:
            siblings = (other.budget for other in self.all() if other.claim.job_id == claim.job_id)
            allow = partial(budgets.allow, self._services.db, claim.job_id, claim.worker_id)
            shard.budget = next(siblings, Budget(shard.endpoint, allow))
        self._shards[claim.lease] = shard
        try:
            self.persist(shard, partial(self._read, shard))
        except BaseException:
            self.drop(shard)
            raise
        return shard

    def _read(self, shard: Shard) -> None:
        claim = shard.claim
        shard.tasks = outcomes.read_tasks(self._services.store, claim.plan_key, claim.start, claim.length)
        shard.has_labels = claim.is_table and label_index.asks_for_label(shard.endpoint, shard.tasks[0].body)
        done = outcomes.recorded_tasks(self._services, claim.id) if claim.recorded else ()
        shard.todo = [index for index in range(len(shard.tasks)) if index not in done]
        shard.unanswered = shard.unrecorded = len(shard.todo)
        if shard.budget:
            shard.budget.expect(shard.tasks)
            self._keep_to_budget(shard)

    def _keep_to_budget(self, shard: Shard, recorded: int = 0) -> None:
        """`recorded` counts the tokens that have just been recorded for the shard."""
        if shard.budget:
            shard.budget.share(sum(max(each.unanswered, 0) for each in self._sharing(shard.budget)), recorded)
            if jobs.expire_overdue(self._services.db, shard.claim.job_id):
                self._services.tickets.offer(COORDINATOR)

    def _sharing(self, budget: Budget) -> list[Shard]:
        return [shard for shard in self.all() if shard.budget is budget]

    def drop(self, shard: Shard) -> None:
        shard.lost = True
        with self._changed:
            self._shards.pop(shard.claim.lease, None)
            self._changed.notify_all()

    def wait_for_storage(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: sum(not s.unanswered for s in self.all()) <= _MOST_UNRECORDED)

    def persist(self, shard: Shard, action: Callable[[], T]) -> T:
        """Repeat an action through an outage, for as long as the shard is held."""

        def while_held() -> T:
            if shard.lost:
                raise LeaseLost("A lease was lost.")
            return action()

        return wait_out(while_held, shard.context)

    def record_soon(self, shard: Shard) -> None:
        if not shard.queued:
            shard.queued = True
            self._writers.submit(self._record_or_drop, shard)

    def record_due(self, seconds: float) -> None:
        for shard in self.all():
            is_due = time.monotonic() - shard.recorded_at >= seconds
            budget = shard.budget if shard.unanswered > 0 else None
            if budget and budget.left <= 0:
                # The budget is spent, so record at once, and give the shard back when no row is in flight.
                is_due = True
                shard.is_unwanted |= not any(each.in_flight for each in self._sharing(budget))
            elif budget and budget.is_due():
                self._writers.submit(self._keep_to_budget, shard)
            if shard.is_unwanted or (shard.answered and is_due):
                self.record_soon(shard)

    def _record_or_drop(self, shard: Shard, *, forgive: bool = True) -> None:
        try:
            self.record(shard, forgive=forgive)
            if shard.is_unwanted:
                self.persist(shard, partial(shards.release, self._services.db, [shard.claim.lease]))
                self._let_go(shard)
        except LeaseLost:
            self.drop(shard)
        except Exception:
            # The lease is no longer renewed, so it expires and the rows are run again.
            log.exception("A segment could not be recorded.", extra=shard.context)
            self.drop(shard)

    def record(self, shard: Shard, *, forgive: bool = True) -> None:
        """Write the shard's new outcomes to S3, and then to Postgres."""
        db, claim = self._services.db, shard.claim
        with shard.recording:
            shard.queued = False
            taken = [shard.answered.popleft() for _ in range(len(shard.answered))]
            if not taken:
                return
            tally = Tally()
            for outcome in taken:
                tally.add(shard.endpoint, shard.tasks[outcome.index], outcome.reply)
                shard.tasks[outcome.index] = _RECORDED  # Free the body, since one row may keep its shard for hours.
            data = SEGMENT.pack(taken)
            key = f"{catalog.folder(claim.job_id)}segments/{claim.id}-{claim.fence}-{shard.sequence}"
            self.persist(shard, partial(self._services.store.put, key, data))
            labels = label_index.checksums(shard.endpoint, (each.reply for each in taken)) if shard.has_labels else None
            segment = shard.sequence, key, len(data), tally, labels
            commit = partial(shards.record, db, claim.lease, *segment, forgive=forgive)
            if not self.persist(shard, commit):
                raise LeaseLost("A lease was lost.")
            shard.sequence += 1
            shard.unrecorded -= len(taken)
            shard.recorded_at = time.monotonic()
            self._meter.add(sum(outcome.reply.ok for outcome in taken), tally)
            with suppress(Unavailable):  # The reconciler also ends a job that is over its budget.
                self._keep_to_budget(shard, tally.spent)
        if not shard.unrecorded:
            self._finish(shard)

    def _let_go(self, shard: Shard) -> None:
        """Drop a shard whose answers are all recorded, and store the busy period if that ends it."""
        self.drop(shard)
        if period := self._meter.lap(is_idle=not self._shards):
            base = self._services.settings.models[shard.claim.model].base or shard.claim.model
            with suppress(Unavailable):  # Forecasts can do without one period.
                history.note(self._services.db, base, period)

    def _finish(self, shard: Shard) -> None:
        self._let_go(shard)
        job_id = shard.claim.job_id
        try:
            if any(other.claim.job_id == job_id for other in self.all()):
                return
            if jobs.pass_on_finished(self._services.db, job_id):
                self._services.tickets.offer(COORDINATOR)
        except Unavailable as error:
            log.warning(error.message, extra=shard.context)  # The reconciler also finalizes a finished job.

    def hand_back(self, seconds: float, *, died: bool) -> None:
        """Record what is done, for up to `seconds`, and release the rest."""
        pool = ThreadPoolExecutor(16, "hand-back")
        wait([pool.submit(self._record_or_drop, shard, forgive=not died) for shard in self.all()], seconds)
        held = self.all()
        blamed = [shard.claim.lease for shard in held if died and shard.in_flight]
        if blamed:
            shards.release(self._services.db, blamed, died=True)
        shards.release(self._services.db, [shard.claim.lease for shard in held])
