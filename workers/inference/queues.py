"""The rows that a worker holds, in a line for each job, so that no job's rows keep another's from the engine.

While all is well, one line at a time has rows waiting. The rest of this is for jobs whose rows are put off or hang.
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
PATIENCE_SECONDS = 5
# A row that is put off keeps its place in the batch, which slows its job down. After this many tries the trouble is
# plainly its own, and the job goes on without it.
_TRIES_IN_PLACE = 3
# Bounds on what a worker holds for troubled jobs: for each job, and for each owner.
_MOST_PUT_OFF = 1000
_MOST_LINES = 100
_MOST_BYTES = 32 * MIB
_ROW_OVERHEAD = 1000


class Flight(msgspec.Struct, gc=False):
    """A row that has been tried. `seconds` is what was left of its time when its latest try began."""

    line: "Line"
    shard: Shard
    index: int
    body: bytes
    deadline: float
    seconds: float
    tries: int = 0
    due_at: float = 0
    keeps_place: bool = False


class Line:
    def __init__(self, shard: Shard) -> None:
        self.job_id = shard.claim.job_id
        self.owner = shard.claim.owner
        self.endpoint = shard.endpoint.path
        self.fresh: deque[tuple[Shard, int]] = deque()
        self.resting: list[Flight] = []
        self.due: deque[Flight] = deque()
        self.flying = 0
        # The rows that were put off and have no outcome yet, and those of them that keep a place while they wait.
        self.put_off = 0
        self.places_kept = 0
        self.fault: PutOff | None = None
        self.answered_at = time.monotonic()
        self.taken_at = 0.0

    @property
    def silence(self) -> float:
        return time.monotonic() - self.answered_at

    @property
    def is_stalled(self) -> bool:
        return self.silence > PATIENCE_SECONDS

    @property
    def is_troubled(self) -> bool:
        return bool(self.put_off) or self.is_stalled

    @property
    def is_held_back(self) -> bool:
        """Whether its next row waits for room in its budget."""
        return bool(self.fresh) and not self.fresh[0][0].is_within_budget

    def has_fresh_row(self, capacity: int) -> bool:
        while self.fresh and self.fresh[0][0].lost:
            self.fresh.popleft()
        if not self.fresh or self.flying + self.places_kept >= capacity or self.put_off >= _MOST_PUT_OFF:
            return False
        return not self.is_held_back

    def waiting(self) -> Iterator[tuple[Shard, int]]:
        yield from self.fresh
        yield from ((flight.shard, flight.index) for flight in (*self.resting, *self.due))


class Lines:
    def __init__(self, row_seconds: float) -> None:
        self.isolating = False
        # While isolating, the only line whose rows may start.
        self.alone: Line | None = None
        self._row_seconds = row_seconds
        self._lines: dict[object, Line] = {}
        self._retries_flying = 0
        self._overdrawn: frozenset[str] = frozenset()

    def __iter__(self) -> Iterator[Line]:
        return iter(list(self._lines.values()))

    def isolate(self, isolating: bool) -> None:
        self.isolating, self.alone = isolating, None

    def add(self, shard: Shard, indexes: Iterable[int]) -> None:
        key = object() if self.isolating else shard.claim.job_id
        line = self._lines.setdefault(key, Line(shard))
        line.fresh.extend(zip(repeat(shard), indexes))
        if self.isolating:
            self.alone = line

    def next_line(self, capacity: int) -> Line | None:
        """Of the lines that have a row to start, the one whose owner, and then whose job, has fewest in flight."""
        ready = [
            line for line in self._lines.values() if line.has_fresh_row(capacity) or self._may_retry(line, capacity)
        ]
        if self.isolating:
            return self.alone if self.alone in ready else None
        if len(ready) < 2:
            return ready[0] if ready else None
        flying = self.flying_by_owner()
        return min(ready, key=lambda line: (flying[line.owner], line.flying, line.taken_at))

    def flying_by_owner(self) -> Counter[str]:
        flying: Counter[str] = Counter()
        for line in self._lines.values():
            flying[line.owner] += line.flying
        return flying

    def _may_retry(self, line: Line, capacity: int) -> bool:
        if not (line.due and line.due[0].shard.is_within_budget):
            return False
        # Rows that fail slowly would otherwise come to fill the batch.
        return line.due[0].keeps_place or self._retries_flying < max(capacity // 2, 1)

    def take(self, line: Line, capacity: int) -> Flight:
        line.taken_at = now = time.monotonic()
        line.flying += 1
        if not self._may_retry(line, capacity):
            shard, index = line.fresh.popleft()
            return Flight(line, shard, index, shard.tasks[index].body, now + self._row_seconds, self._row_seconds)
        flight = line.due.popleft()
        line.places_kept -= flight.keeps_place
        self._retries_flying += 1
        flight.deadline = min(flight.deadline, now + flight.seconds)
        flight.seconds = flight.deadline - now
        return flight

    def land(self, flight: Flight) -> None:
        flight.line.flying -= 1
        if flight.tries:
            self._retries_flying -= 1
            flight.line.put_off -= 1

    def put_off(self, flight: Flight, fault: PutOff) -> None:
        """A row that has landed is to be tried again."""
        line = flight.line
        flight.tries += 1
        flight.due_at = time.monotonic() + max(backoff(flight.tries), fault.seconds)
        flight.keeps_place = fault.is_general or flight.tries < _TRIES_IN_PLACE
        if fault.is_general:
            flight.deadline = math.inf  # Its clock stops.
        line.fault = fault
        line.put_off += 1
        line.places_kept += flight.keeps_place
        line.resting.append(flight)

    def sweep(self) -> list[Flight]:
        """Wake the rows that have rested, and forget what is lost. Returns the rows whose time ran out meanwhile."""
        now = time.monotonic()
        overdue = []
        for key, line in list(self._lines.items()):
            held = [*line.due, *line.resting]
            overdue += [flight for flight in held if flight.deadline < now and not flight.shard.lost]
            kept = [flight for flight in held if flight.deadline >= now and not flight.shard.lost]
            line.put_off -= len(held) - len(kept)
            line.places_kept = sum(flight.keeps_place for flight in kept)
            line.due = deque(flight for flight in kept if flight.due_at <= now)
            line.resting = [flight for flight in kept if flight.due_at > now]
            if line.is_troubled:
                line.fresh = deque(row for row in line.fresh if not row[0].lost)
            if not (line.fresh or line.flying or kept):
                del self._lines[key]
        self._overdrawn = self._owners_past_bounds()
        return overdue

    def _owners_past_bounds(self) -> frozenset[str]:
        lines: Counter[str] = Counter()
        sizes: Counter[str] = Counter()
        for line in self._lines.values():
            if line.put_off:
                lines[line.owner] += 1
                sizes[line.owner] += sum(len(shard.tasks[n].body) + _ROW_OVERHEAD for shard, n in line.waiting())
        return frozenset(owner for owner in lines if lines[owner] >= _MOST_LINES or sizes[owner] >= _MOST_BYTES)

    def pass_over(self, engine_has_room: bool) -> PassOver | None:
        """What not to claim. None if nothing should be: rows are waiting or running, and they are getting somewhere."""
        in_the_way = [line for line in self._lines.values() if line.fresh]
        if not in_the_way and not engine_has_room:
            in_the_way = [line for line in self._lines.values() if line.flying]
        if not all(line.is_troubled or line.is_held_back for line in in_the_way):
            return None
        # A job that may be only slow keeps its place among its owner's other jobs.
        stuck = {line for line in in_the_way if line.is_held_back or (line.put_off and line.is_stalled)}
        owners = {line.owner for line in in_the_way if line not in stuck}
        return PassOver(frozenset(line.job_id for line in stuck), self._overdrawn | owners)

    def waits(self) -> dict[str, Wait]:
        """By the id of each job that gets no answers because its rows are put off."""
        return {line.job_id: line.fault.wait for line in self if line.fault and line.put_off and line.is_stalled}
