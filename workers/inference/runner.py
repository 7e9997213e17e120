"""Keeps an engine's batch full. Everything here runs on the engine's event loop.

Each row in flight has a lane: an asyncio task that goes on to the next waiting row, as starting one costs more.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import repeat

import msgspec

from headrace.base.errors import EngineDead
from headrace.base.settings import MIB
from headrace.jobs.endpoints import Body, guided
from headrace.jobs.records import Outcome, Reply
from headrace.workers.engines.protocol import Engine
from headrace.workers.engines.shortcuts import Shortcuts
from headrace.workers.inference.leases import Shard

_MOST_BYTES_IN_FLIGHT = 256 * MIB
_PATROL_SECONDS = 0.25

log = logging.getLogger(__name__)


_Lane = asyncio.Task[None]


class _Flight(msgspec.Struct, gc=False):
    shard: Shard
    index: int
    body: bytes
    deadline: float


class Runner:
    def __init__(
        self,
        engine: Engine,
        row_seconds: float,
        default_cap: int | None,
        on_answered: Callable[[Shard], None],
        shortcuts: Shortcuts,
    ) -> None:
        """`on_answered` is called when a shard has no row left to answer."""
        self.death: str | None = None
        self.halted = False
        self.answers = 0
        self._engine = engine
        self._shortcuts = shortcuts
        self._row_seconds = row_seconds
        self._default_cap = default_cap
        self._on_answered = on_answered
        self._waiting: deque[tuple[Shard, int]] = deque()
        self._flights: dict[_Lane, _Flight] = {}
        self._bytes = 0
        self._probing = False
        self._changed = asyncio.Event()

    @property
    def in_flight(self) -> int:
        return len(self._flights) + self._probing

    async def wait_for_room(self) -> None:
        while not self.halted and not self._has_room():
            await self._change()

    def _has_room(self) -> bool:
        return self._bytes <= _MOST_BYTES_IN_FLIGHT and len(self._flights) < self._engine.progress().capacity

    async def admit(self, shard: Shard, indexes: Iterable[int]) -> None:
        """Start these tasks as room appears, and return once all have started."""
        self._waiting.extend(zip(repeat(shard), indexes))
        while not self.halted:
            while flight := self._take_off():
                self._flights[asyncio.create_task(self._fly())] = flight
            if not self._waiting:
                return
            await self._change()

    async def drain(self) -> None:
        while self._flights and not self.halted:
            await self._change()

    async def probe(self, endpoint: str, body: Body) -> None:
        """Ask something that belongs to no job. The watchdog covers it like a row."""
        self._probing = True
        try:
            await self._engine.answer(endpoint, body)
        except EngineDead as error:
            self._die(error)
        finally:
            self._probing = False

    async def settle(self, shard: Shard, index: int, reply: Reply) -> None:
        self._answered(shard, index, reply)

    async def patrol(self) -> None:
        """Abandon the rows of lost shards, and rows past their deadline."""
        timeout = Reply.missing("request_timeout", f"The row had no answer after {self._row_seconds:g} seconds.")
        while not self.halted:
            await asyncio.sleep(_PATROL_SECONDS)
            now = time.monotonic()
            for lane, flight in list(self._flights.items()):
                if flight.shard.lost or flight.deadline < now:
                    self._land(lane)
                    lane.cancel()
                    if not flight.shard.lost:
                        self._answered(flight.shard, flight.index, timeout)
            # The engine's capacity may have grown.
            self._changed.set()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _take_off(self) -> _Flight | None:
        """The next row, if one is waiting and the engine has room."""
        while self._waiting and self._waiting[0][0].lost:
            self._waiting.popleft()
        if not self._waiting or not self._has_room():
            return None
        shard, index = self._waiting.popleft()
        body = shard.tasks[index].body
        self._bytes += len(body)
        shard.in_flight += 1
        return _Flight(shard, index, body, time.monotonic() + self._row_seconds)

    async def _fly(self) -> None:
        lane = asyncio.current_task()
        assert lane
        flight: _Flight | None = self._flights[lane]
        while flight:
            self._flights[lane] = flight
            shard = flight.shard
            # A row must not be failed for a death that a shortcut caused.
            way = self._engine if shard.isolated else self._shortcuts
            try:
                reply = await way.answer(shard.endpoint.path, self._request(flight))
            except EngineDead as error:
                self._die(error)
                return
            except Exception as error:
                log.exception("The engine failed on a row.", extra=shard.context)
                reply = Reply.refusal(500, f"{type(error).__name__}: {error}", "engine_error")
            # vLLM answers a cancelled request with an error. That, or anything after a halt, is not the row's outcome.
            if lane not in self._flights or self.halted:
                return
            self._land(lane)
            self._answered(shard, flight.index, reply)
            flight = self._take_off()

    def _request(self, flight: _Flight) -> Body:
        body: Body = msgspec.json.decode(flight.body)
        guided.translate(body)
        if self._default_cap:
            flight.shard.endpoint.apply_default_cap(body, self._default_cap)
        return body

    def _die(self, error: EngineDead) -> None:
        self.death = self.death or error.message
        self.halted = True
        self._changed.set()

    def _land(self, lane: _Lane) -> None:
        flight = self._flights.pop(lane)
        self._bytes -= len(flight.body)
        flight.shard.in_flight -= 1
        self._changed.set()

    def _answered(self, shard: Shard, index: int, reply: Reply) -> None:
        self.answers += 1
        shard.answered.append(Outcome.of(index, shard.tasks[index], reply))
        shard.unanswered -= 1
        if not shard.unanswered:
            self._on_answered(shard)
