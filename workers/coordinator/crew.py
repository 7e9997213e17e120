"""Shares a job's errands between this thread, the coordinator's helpers, and other coordinators."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from itertools import chain, islice
from typing import Any, Generic, Protocol

from headrace.formats.checkpoints import checkpoint
from headrace.jobs.errands import Crew, Errand, Item, Output, Workbench
from headrace.jobs.planning.partitions import PARTITION_BYTES
from headrace.workers.coordinator import errand_wire

# Sending an errand makes several copies of it, so one with a very long row stays here.
_MOST_SENT_BYTES = 3 * PARTITION_BYTES
_CHECK_SECONDS = 0.2


class Hands(Protocol):
    """Somewhere to send errands."""

    def seats(self) -> int:
        """How many errands it can hold at once."""

    def has_room(self) -> bool: ...

    def take(self, errand: bytes) -> Future[bytes | None]:
        """The future never raises. It has None if the errand was not done, for whatever reason."""


class _Pending(Generic[Item, Output]):
    """An errand that was not sent is run at once. One that fails elsewhere is run here too, and raises here."""

    def __init__(self, item: Item, errand: Errand[Output], sent: Future[bytes | None] | None, bench: Workbench) -> None:
        self._item, self._errand, self._sent, self._bench = item, errand, sent, bench
        self._outputs = [] if sent else [errand.run(bench)]

    @property
    def is_done(self) -> bool:
        return self._sent is None or self._sent.done()

    def abandon(self) -> None:
        if self._sent:
            self._sent.cancel()

    def result(self) -> tuple[Item, Output]:
        if self._sent is None:
            return self._item, self._outputs.pop()
        while not wait([self._sent], _CHECK_SECONDS).done:
            checkpoint()
            # Another job's errand may be ahead of this one, and may be slow.
            if not self._sent.running() and self._sent.cancel():
                return self._item, self._errand.run(self._bench)
        output = self._sent.result()
        return self._item, errand_wire.output_of(self._errand, output) if output else self._errand.run(self._bench)


class SharedCrew(Crew):
    def __init__(self, bench: Workbench, nearest_first: Sequence[Hands]) -> None:
        super().__init__(bench)
        self._hands = nearest_first

    def map(self, errand_of: Callable[[Item], Errand[Output]], items: Iterable[Item]) -> Iterator[tuple[Item, Output]]:
        pending: deque[_Pending[Item, Output]] = deque()
        try:
            for oldest in self._due(errand_of, iter(items), pending):
                yield oldest.result()
                del oldest
                pending.popleft()
        finally:
            for each in pending:
                each.abandon()

    def _due(
        self, errand_of: Callable[[Item], Errand[Output]], items: Iterator[Item], pending: deque[_Pending[Item, Output]]
    ) -> Iterator[_Pending[Item, Output]]:
        """Add each item's errand to `pending`, and give the oldest whenever it is to be taken."""
        first = deque(islice(items, 2))
        is_shared = len(first) > 1
        # The first items are popped, so that a long one is not kept in memory while the others are read.
        for item in chain((first.popleft() for _ in range(len(first))), items):
            errand = errand_of(item)
            is_sendable = is_shared and errand.size() <= _MOST_SENT_BYTES
            most_pending = sum(hands.seats() for hands in self._hands) + 1 if is_sendable else 0
            while len(pending) > most_pending:
                yield pending[0]
            pending.append(_Pending(item, errand, self._send(errand) if is_sendable else None, self.bench))
            del item, errand
            while pending and pending[0].is_done:
                yield pending[0]
        while pending:
            yield pending[0]

    def _send(self, errand: Errand[Any]) -> Future[bytes | None] | None:
        hands = next((hands for hands in self._hands if hands.has_room()), None)
        packed = hands and errand_wire.pack(errand)
        return hands.take(packed) if hands and packed else None
