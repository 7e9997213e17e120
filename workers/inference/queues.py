"""The rows that a worker holds, in a queue for each job, so that no job's rows keep another's from the engine.

While all is well, one queue has rows waiting, and perhaps that of a small job which has cut in. The rest of this file
is for rows that are deferred or hang.
"""

import math
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import repeat

import msgspec

from headrace.base.settings import MIB
from headrace.jobs.waits import Wait
from headrace.storage.postgres.transitions.shards import PassOver
from headrace.workers.engines.protocol import PutOff, backoff
from headrace.workers.inference.leases import Shard

# A job with no answer for this long is stalled.
STALL_SECONDS = 5
# A deferred row keeps its place in the batch, which slows its job down. After this many tries the trouble is plainly
# the row's own, and the job goes on without it.
_TRIES_IN_PLACE = 3
# A worker holds at most so many deferred rows for a job, and so many troubled jobs and bytes for an owner.
_MOST_DEFERRED = 1000
_MOST_QUEUES = 100
_MOST_BYTES = 32 * MIB
_ROW_OVERHEAD = 1000
# A job need not wait for the shard in hand if it has at most so many rows, and is so many times smaller.
_MOST_ROWS_TO_CUT_IN = 2000
_TIMES_SMALLER = 10
# A shorter outage is not shown on jobs.
_NOTABLE_SECONDS = 2


class StartedRow(msgspec.Struct, gc=False):
    """A row that has been tried. `seconds` is the time that the row had left when its latest try began."""

    queue: "JobQueue"
    shard: Shard
    index: int
    body: bytes
    deadline: float
    seconds: float
    tries: int = 0
    due_at: float = 0
    keeps_place: bool = False


class JobQueue:
    def __init__(self, shard: Shard) -> None:
        self.job_id = shard.claim.job_id
        self.owner = shard.claim.owner
        self.endpoint = shard.endpoint.path
        self.job_rows = 0
        self.pending: deque[tuple[Shard, int]] = deque()
        self.backing_off: list[StartedRow] = []
        self.due: deque[StartedRow] = deque()
        self.in_flight = 0
        # The deferred rows that have no outcome yet, and how many of them keep a place in the batch while they wait.
        self.deferred = 0
        self.places_kept = 0
        self.fault: PutOff | None = None
        # How long the try that met that fault had lasted.
        self.seconds_to_fault = 0.0
        self.answered_at = time.monotonic()
        self.taken_at = 0.0

    @property
    def silent_seconds(self) -> float:
        return time.monotonic() - self.answered_at

    @property
    def is_stalled(self) -> bool:
        return self.silent_seconds > STALL_SECONDS

    @property
    def is_troubled(self) -> bool:
        return bool(self.deferred) or self.is_stalled

    @property
    def is_over_budget(self) -> bool:
        """Whether the next row waits for room in the job's budget."""
        if not self.pending:
            return False
        shard, _ = self.pending[0]
        return not shard.is_within_budget

    def has_outlasted(self, seconds_to_fault: float) -> bool:
        """Whether its rows have run so long with no fault that they must be slow, and no longer refused."""
        running_seconds = time.monotonic() - self.taken_at
        return bool(self.in_flight) and not self.backing_off and running_seconds > STALL_SECONDS + 2 * seconds_to_fault

    def can_start_pending_row(self, capacity: int) -> bool:
        while self.pending:
            shard, _ = self.pending[0]
            if not shard.lost:
                has_place = self.in_flight + self.places_kept < capacity
                return has_place and self.deferred < _MOST_DEFERRED and shard.is_within_budget
            self.pending.popleft()
        return False

    def waiting(self) -> Iterator[tuple[Shard, int]]:
        yield from self.pending
        yield from ((row.shard, row.index) for row in (*self.backing_off, *self.due))


class _Outage(msgspec.Struct):
    """A circuit breaker for an endpoint that the engine cannot answer at all for now."""

    wait: Wait
    began_at: float
    # No more of the endpoint's rows are claimed until this time.
    closed_until: float = 0
    seconds_to_fault: float = 0


class JobQueues:
    def __init__(self, row_seconds: float, outage_seconds: float) -> None:
        self.isolating = False
        # While isolating, the only queue whose rows may start.
        self.isolated_queue: JobQueue | None = None
        self._row_seconds = row_seconds
        self._outage_seconds = outage_seconds
        self._queues: dict[object, JobQueue] = {}
        self._outages: dict[str, _Outage] = {}
        self._retries_in_flight = 0
        self._full_owners: frozenset[str] = frozenset()

    def __iter__(self) -> Iterator[JobQueue]:
        return iter(list(self._queues.values()))

    def add(self, shard: Shard, indexes: Iterable[int]) -> None:
        key = object() if self.isolating else shard.claim.job_id
        queue = self._queues.setdefault(key, JobQueue(shard))
        queue.job_rows = shard.claim.job_rows
        queue.pending.extend(zip(repeat(shard), indexes))
        if self.isolating:
            self.isolated_queue = queue

    def next_queue(self, capacity: int) -> JobQueue | None:
        """Of the queues that have a row to start, the one whose owner, and then whose job, has fewest in flight."""
        queues = self._queues.values()
        ready = [queue for queue in queues if queue.can_start_pending_row(capacity) or self._may_retry(queue, capacity)]
        if self.isolating:
            return self.isolated_queue if self.isolated_queue in ready else None
        if len(ready) < 2:
            return ready[0] if ready else None
        in_flight = self.in_flight_by_owner()
        return min(ready, key=lambda queue: (in_flight[queue.owner], queue.in_flight, queue.taken_at))

    def in_flight_by_owner(self) -> Counter[str]:
        in_flight: Counter[str] = Counter()
        for queue in self._queues.values():
            in_flight[queue.owner] += queue.in_flight
        return in_flight

    def _may_retry(self, queue: JobQueue, capacity: int) -> bool:
        if not (queue.due and queue.due[0].shard.is_within_budget):
            return False
        # Rows that fail slowly would otherwise come to fill the batch.
        return queue.due[0].keeps_place or self._retries_in_flight < max(capacity // 2, 1)

    def take(self, queue: JobQueue, capacity: int) -> StartedRow:
        queue.taken_at = now = time.monotonic()
        queue.in_flight += 1
        if not self._may_retry(queue, capacity):
            shard, index = queue.pending.popleft()
            return StartedRow(queue, shard, index, shard.tasks[index].body, now + self._row_seconds, self._row_seconds)
        row = queue.due.popleft()
        queue.places_kept -= row.keeps_place
        self._retries_in_flight += 1
        row.deadline = min(row.deadline, now + row.seconds)
        row.seconds = row.deadline - now
        return row

    def finish(self, row: StartedRow) -> None:
        row.queue.in_flight -= 1
        if row.tries:
            self._retries_in_flight -= 1
            row.queue.deferred -= 1

    def note_answer(self, queue: JobQueue) -> None:
        queue.answered_at = time.monotonic()
        self._outages.pop(queue.endpoint, None)

    def defer(self, row: StartedRow, fault: PutOff) -> None:
        """Try a finished row again after a backoff."""
        queue, now = row.queue, time.monotonic()
        queue.seconds_to_fault = now - (row.deadline - row.seconds)
        row.tries += 1
        row.due_at = now + max(backoff(row.tries), fault.seconds)
        row.keeps_place = fault.is_general or row.tries < _TRIES_IN_PLACE
        if fault.is_general:
            row.deadline = math.inf  # The wait is not the row's fault, so its clock stops.
            outage = self._outages.setdefault(queue.endpoint, _Outage(fault.wait, now))
            outage.wait, outage.seconds_to_fault = fault.wait, queue.seconds_to_fault
            outage.closed_until = max(outage.closed_until, now + fault.seconds)
        else:
            self._outages.pop(queue.endpoint, None)
        queue.fault = fault
        queue.deferred += 1
        queue.places_kept += row.keeps_place
        queue.backing_off.append(row)

    def sweep(self) -> list[StartedRow]:
        """Mark the rows whose backoff is over as due, and forget lost shards. Returns the rows that have timed out."""
        now = time.monotonic()
        overdue = []
        for key, queue in list(self._queues.items()):
            held = [*queue.due, *queue.backing_off]
            overdue += [row for row in held if row.deadline < now and not row.shard.lost]
            kept = [row for row in held if row.deadline >= now and not row.shard.lost]
            queue.deferred -= len(held) - len(kept)
            queue.places_kept = sum(row.keeps_place for row in kept)
            queue.due = deque(row for row in kept if row.due_at <= now)
            queue.backing_off = [row for row in kept if row.due_at > now]
            if queue.is_troubled:
                queue.pending = deque((shard, index) for shard, index in queue.pending if not shard.lost)
            if not (queue.pending or queue.in_flight or kept):
                del self._queues[key]
        self._full_owners = self._owners_past_limits()
        self._sweep_outages(now)
        return overdue

    def _sweep_outages(self, now: float) -> None:
        """The fault may be this worker's alone, such as an old key, so in a long outage shards go back to the fleet."""
        for queue in self:
            outage = self._outages.get(queue.endpoint)
            if not (outage and queue.deferred and queue.fault and queue.fault.is_general):
                continue
            # The endpoint stays closed long enough for an idle worker to take the shards that are given back.
            outage.closed_until = max(outage.closed_until, now + self._outage_seconds / 6)
            if queue.silent_seconds > self._outage_seconds and not queue.in_flight:
                for shard, _ in queue.waiting():
                    shard.is_unwanted = True
        for endpoint, outage in list(self._outages.items()):
            if outage.closed_until + self._outage_seconds < now:
                del self._outages[endpoint]

    def _owners_past_limits(self) -> frozenset[str]:
        queues: Counter[str] = Counter()
        sizes: Counter[str] = Counter()
        for queue in self._queues.values():
            if queue.deferred:
                queues[queue.owner] += 1
                sizes[queue.owner] += sum(len(shard.tasks[n].body) + _ROW_OVERHEAD for shard, n in queue.waiting())
        return frozenset(owner for owner in queues if queues[owner] >= _MOST_QUEUES or sizes[owner] >= _MOST_BYTES)

    def pass_over(self, engine_has_room: bool) -> PassOver | None:
        """The work to leave out of the next claim, or None. While the rows at hand make progress, that is most."""
        blocking = [queue for queue in self._queues.values() if queue.pending]
        if not blocking and not engine_has_room:
            blocking = [queue for queue in self._queues.values() if queue.in_flight]
        closed = frozenset(path for path, outage in self._outages.items() if outage.closed_until > time.monotonic())
        if busy := [queue for queue in blocking if not (queue.is_troubled or queue.is_over_budget)]:
            most_rows = min(min(queue.job_rows for queue in busy) // _TIMES_SMALLER, _MOST_ROWS_TO_CUT_IN)
            held = frozenset(queue.job_id for queue in self._queues.values() if queue.pending)
            return PassOver(held, self._full_owners, closed, most_rows) if most_rows else None
        # A job that may be only slow keeps its place among its owner's other jobs.
        stuck = {queue for queue in blocking if queue.is_over_budget or (queue.deferred and queue.is_stalled)}
        owners = {queue.owner for queue in blocking if queue not in stuck}
        return PassOver(frozenset(queue.job_id for queue in stuck), self._full_owners | owners, closed)

    def waits(self) -> dict[str, Wait]:
        """Why each endpoint in an outage waits, and each job that gets no answers because its rows are deferred."""
        began_by = time.monotonic() - _NOTABLE_SECONDS
        notable = (path for path, outage in self._outages.items() if outage.began_at < began_by)
        outages = {path: self._outages[path].wait for path in notable if not self._seems_over(path)}
        stalled = (queue for queue in self if queue.deferred and queue.is_stalled)
        stuck = (queue for queue in stalled if not queue.has_outlasted(queue.seconds_to_fault))
        return {queue.job_id: queue.fault.wait for queue in stuck if queue.fault} | outages

    def _seems_over(self, endpoint: str) -> bool:
        """Only an answer ends an outage, and the first may take minutes."""
        seconds = self._outages[endpoint].seconds_to_fault
        queues = [queue for queue in self if queue.endpoint == endpoint and (queue.in_flight or queue.backing_off)]
        return bool(queues) and all(queue.has_outlasted(seconds) for queue in queues)
