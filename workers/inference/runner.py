"""Keeps an engine's batch full. Everything here runs on the engine's event loop.

Each row in flight has a lane: an asyncio task that goes on to the next waiting row, as starting one costs more.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial

import msgspec

from headrace.base.errors import EngineDead
from headrace.base.settings import MIB
from headrace.jobs.endpoints import Body, guided
from headrace.jobs.records import Outcome, Reply
from headrace.jobs.waits import Wait
from headrace.storage.postgres.transitions.shards import PassOver
from headrace.workers.engines.owners import OWNER
from headrace.workers.engines.protocol import Engine, PutOff
from headrace.workers.engines.shortcuts import Shortcuts
from headrace.workers.inference.leases import Shard
from headrace.workers.inference.media import Media
from headrace.workers.inference.outages import Outages
from headrace.workers.inference.queues import PATIENCE_SECONDS, Flight, Line, Lines

_MOST_BYTES_IN_FLIGHT = 256 * MIB
_PATROL_SECONDS = 0.25
_LOOK_AGAIN_SECONDS = 2

log = logging.getLogger(__name__)


_Lane = asyncio.Task[None]


class Runner:
    def __init__(
        self,
        engine: Engine,
        row_seconds: float,
        default_cap: int | None,
        on_answered: Callable[[Shard], None],
        shortcuts: Shortcuts,
        model: str = "",
        outage_seconds: float = 30,
        adapter_caps: Mapping[str, int | None] | None = None,
        media: Media | None = None,
    ) -> None:
        """`on_answered` is called when a shard has no row left to answer. `adapter_caps` has every adapter."""
        self.death: str | None = None
        self.halted = False
        self.answers = 0
        # By a job's id or an endpoint's path. Replaced and never changed, since other threads read it.
        self.waits: dict[str, Wait] = {}
        self._engine = engine
        self._shortcuts = shortcuts
        self._model = model
        self._media = media
        self._default_caps = {model: default_cap, **(adapter_caps or {})}
        self._on_answered = on_answered
        self._timeout = Reply.missing("request_timeout", f"The row had no answer after {row_seconds:g} seconds.")
        self._lines = Lines(row_seconds)
        self._outages = Outages(self._lines, outage_seconds)
        self._flights: dict[_Lane, Flight] = {}
        self._bytes = 0
        self._probing = False
        self._changed = asyncio.Event()

    @property
    def in_flight(self) -> int:
        return len(self._flights) + self._probing

    @property
    def capacity(self) -> int:
        return self._engine.progress().capacity

    async def wait_for_room(self, in_vain: PassOver | None = None) -> PassOver:
        """Wait until a shard is wanted, and say which are not. `in_vain` is what a claim has just found nothing by."""
        look_again_at = time.monotonic() + _LOOK_AGAIN_SECONDS
        while not self.halted:
            self._fill()
            if unwanted := self._lines.pass_over(self._has_room(self._engine.progress().capacity)):
                unwanted = unwanted._replace(endpoints=self._outages.closed())
                if unwanted != in_vain or time.monotonic() > look_again_at:
                    return unwanted
            await self._change()
        return PassOver()

    def _has_room(self, capacity: int) -> bool:
        return self._bytes <= _MOST_BYTES_IN_FLIGHT and len(self._flights) < capacity

    async def admit(self, shard: Shard, indexes: Iterable[int]) -> None:
        """These tasks start as room appears."""
        self._lines.add(shard, indexes)
        self._fill()

    async def isolate(self, isolating: bool) -> None:
        """Meanwhile, only the rows that were admitted last may start."""
        self._lines.isolate(isolating)

    async def drain(self, seconds: float = math.inf) -> bool:
        """Wait until no row is in flight. Gives up once the engine has made no token or answer for `seconds`."""
        made, give_up_at = None, 0.0
        while self._flights and not self.halted:
            latest = (self._engine.progress().tokens, self.answers)
            if latest != made:
                made, give_up_at = latest, time.monotonic() + seconds
            if time.monotonic() > give_up_at:
                return False
            await self._change()
        return True

    async def probe(self, endpoint: str, body: Body) -> None:
        """Ask something that belongs to no job. The watchdog covers it like a row."""
        self._probing = True
        try:
            with suppress(PutOff):
                await self._engine.answer(endpoint, body)
        except EngineDead as error:
            self._die(error)
        finally:
            self._probing = False

    async def settle(self, shard: Shard, index: int, reply: Reply) -> None:
        self._answered(shard, index, reply)

    async def patrol(self) -> None:
        """Abandon the rows of lost shards and rows past their deadline, and start those that have rested."""
        while not self.halted:
            await asyncio.sleep(_PATROL_SECONDS)
            now = time.monotonic()
            for lane, flight in list(self._flights.items()):
                if flight.shard.lost or flight.deadline < now:
                    self._abandon(lane)
                    if not flight.shard.lost:
                        self._answered(flight.shard, flight.index, self._timeout)
            for flight in self._lines.sweep():
                self._answered(flight.shard, flight.index, self._timeout)
            self._outages.sweep()
            self.waits = self._lines.waits() | self._outages.waits()
            self._fill()
            self._make_way()
            # The engine's capacity may have grown.
            self._changed.set()

    def _make_way(self) -> None:
        """Rows that hang free no place, so each spell of silence costs their job one, if another owner waits."""
        stalled = [line for line in self._lines if line.flying and line.is_stalled]
        if self._lines.isolating:
            for line in stalled:
                if line is not self._lines.alone:
                    self._recall(line)
            return
        capacity = self._engine.progress().capacity
        waiting = self._lines.next_line(capacity)
        if not (stalled and waiting) or self.halted:
            return
        flying = self._lines.flying_by_owner()
        hog = max(stalled, key=lambda line: flying[line.owner])
        if flying[waiting.owner] < min(flying[hog.owner] - 1, hog.silence // PATIENCE_SECONDS):
            self._recall(hog)
            self._start(self._take(waiting, capacity))

    def _recall(self, line: Line) -> None:
        """Its youngest row in flight has done least, and starts again later."""
        lane = max(
            (lane for lane, flight in self._flights.items() if flight.line is line),
            key=lambda lane: self._flights[lane].deadline,
        )
        flight = self._abandon(lane)
        line.fresh.appendleft((flight.shard, flight.index))

    def _abandon(self, lane: _Lane) -> Flight:
        lane.cancel()
        return self._land(lane)

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _fill(self) -> None:
        while not self.halted and (flight := self._take_off()):
            self._start(flight)

    def _start(self, flight: Flight) -> None:
        self._flights[asyncio.create_task(self._fly())] = flight

    def _take_off(self) -> Flight | None:
        """The next row, if one is waiting and the engine has room."""
        capacity = self._engine.progress().capacity
        if self._has_room(capacity) and (line := self._lines.next_line(capacity)):
            return self._take(line, capacity)
        return None

    def _take(self, line: Line, capacity: int) -> Flight:
        flight = self._lines.take(line, capacity)
        self._bytes += len(flight.body)
        flight.shard.start(flight.body)
        return flight

    async def _fly(self) -> None:
        lane = asyncio.current_task()
        assert lane
        flight: Flight | None = self._flights[lane]
        while flight:
            self._flights[lane] = flight
            shard = flight.shard
            # A row must not be failed for a death that a shortcut caused.
            way = self._engine if shard.isolated else self._shortcuts
            reply: Reply | PutOff
            try:
                reply = await self._ask(way, flight)
            except EngineDead as error:
                self._die(error)
                return
            except PutOff as fault:
                reply = fault.with_traceback(None)
            except Exception as error:
                log.exception("The engine failed on a row.", extra=shard.context)
                reply = Reply.refusal(500, f"{type(error).__name__}: {error}", "engine_error")
            # vLLM answers a cancelled request with an error. That, or anything after a halt, is not the row's outcome.
            if lane not in self._flights or self.halted:
                return
            self._land(lane)
            if isinstance(reply, PutOff):
                self._put_off(flight, reply)
            else:
                flight.line.answered_at = time.monotonic()
                self._outages.clear(flight.line.endpoint)
                self._answered(shard, flight.index, reply)
            flight = self._take_off()

    async def _ask(self, way: Engine | Shortcuts, flight: Flight) -> Reply:
        OWNER.set(flight.shard.claim.owner)
        endpoint, request = flight.shard.endpoint, self._request(flight)
        if self._media and (parts := endpoint.media_parts(request, flight.body)):
            reply = await self._media.answer(flight.line.owner, parts, partial(way.answer, endpoint.path, request))
        else:
            reply = await way.answer(endpoint.path, request)
        if "truncate_prompt_tokens" in request:
            reply.prompt_cut = endpoint.was_cut(request, reply, self._engine.progress().context)
        return reply

    def _request(self, flight: Flight) -> Body:
        body: Body = msgspec.json.decode(flight.body)
        claimed = flight.shard.claim.model
        model = claimed if claimed in self._default_caps else self._model
        if model:
            body["model"] = model  # It may have had another name when the job was planned.
        guided.translate(body)
        if cap := self._default_caps[model]:
            flight.shard.endpoint.apply_default_cap(body, cap)
        return body

    def _put_off(self, flight: Flight, fault: PutOff) -> None:
        self._lines.put_off(flight, fault)
        if fault.is_general:
            self._outages.note(flight.line.endpoint, fault)
        else:
            self._outages.clear(flight.line.endpoint)

    def _die(self, error: EngineDead) -> None:
        self.death = self.death or error.message
        self.halted = True
        self._changed.set()

    def _land(self, lane: _Lane) -> Flight:
        flight = self._flights.pop(lane)
        self._lines.land(flight)
        self._bytes -= len(flight.body)
        flight.shard.land(flight.body)
        self._changed.set()
        return flight

    def _answered(self, shard: Shard, index: int, reply: Reply) -> None:
        self.answers += 1
        task = shard.tasks[index]
        if shard.budget:
            shard.budget.spend(task, reply)
        shard.answered.append(Outcome.of(index, task, reply))
        shard.unanswered -= 1
        if not shard.unanswered:
            self._on_answered(shard)
