"""Keeps an engine's batch full. Everything here runs on the engine's event loop."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable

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


class _Flight(msgspec.Struct, gc=False):
    shard: Shard
    task_index: int
    task: asyncio.Task[None]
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
        self._flights: dict[tuple[Shard, int], _Flight] = {}
        self._bytes = 0
        self._probing = False
        self._changed = asyncio.Event()

    @property
    def in_flight(self) -> int:
        return len(self._flights) + self._probing

    async def wait_for_room(self) -> None:
        while not self.halted and not self._room():
            await self._change()

    def _room(self) -> int:
        if self._bytes > _MOST_BYTES_IN_FLIGHT:
            return 0
        return max(self._engine.progress().capacity - len(self._flights), 0)

    async def admit(self, shard: Shard, indexes: Iterable[int]) -> None:
        """Start these tasks as room appears, and return once all have started."""
        room = 0
        for index in indexes:
            while not room:
                room = self._room()
                if not room:
                    await self._change()
                if shard.lost or self.halted:
                    return
            room -= 1
            self._bytes += len(shard.tasks[index].body)
            shard.in_flight += 1
            task = asyncio.create_task(self._answer(shard, index))
            self._flights[shard, index] = _Flight(shard, index, task, time.monotonic() + self._row_seconds)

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
            abandoned = [flight for flight in self._flights.values() if flight.shard.lost or flight.deadline < now]
            for flight in abandoned:
                self._land(flight.shard, flight.task_index)
                flight.task.cancel()
                if not flight.shard.lost:
                    self._answered(flight.shard, flight.task_index, timeout)
            # The engine's capacity may have grown.
            self._changed.set()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def _answer(self, shard: Shard, index: int) -> None:
        body = msgspec.json.decode(shard.tasks[index].body)
        guided.translate(body)
        if self._default_cap:
            shard.endpoint.apply_default_cap(body, self._default_cap)
        # A row must not be failed for a death that a shortcut caused.
        way = self._engine if shard.isolated else self._shortcuts
        try:
            reply = await way.answer(shard.endpoint.path, body)
        except EngineDead as error:
            self._die(error)
            return
        except Exception as error:
            log.exception("The engine failed on a row.", extra=shard.context)
            reply = Reply.refusal(500, f"{type(error).__name__}: {error}", "engine_error")
        # vLLM answers a cancelled request with an error. That, or anything after a halt, is not the row's outcome.
        if (shard, index) in self._flights and not self.halted:
            self._land(shard, index)
            self._answered(shard, index, reply)

    def _die(self, error: EngineDead) -> None:
        self.death = self.death or error.message
        self.halted = True
        self._changed.set()

    def _land(self, shard: Shard, index: int) -> None:
        del self._flights[shard, index]
        self._bytes -= len(shard.tasks[index].body)
        shard.in_flight -= 1
        self._changed.set()

    def _answered(self, shard: Shard, index: int, reply: Reply) -> None:
        self.answers += 1
        shard.answered.append(Outcome.of(index, shard.tasks[index], reply))
        shard.unanswered -= 1
        if not shard.unanswered:
            self._on_answered(shard)
