"""Keeps an engine's batch full. Everything here runs on the engine's event loop.

Each row in flight has a slot: an asyncio task that goes on to the next waiting row, which is cheaper than a new task.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import msgspec

from headrace.base.errors import EngineDead
from headrace.base.settings import MIB, Settings
from headrace.jobs.endpoints import Body, guided
from headrace.jobs.records import Outcome, Reply
from headrace.jobs.waits import Wait
from headrace.storage.postgres.transitions.shards import PassOver
from headrace.workers.engines.owners import OWNER
from headrace.workers.engines.protocol import Engine, PutOff
from headrace.workers.engines.shortcuts import Shortcuts
from headrace.workers.inference.leases import Shard
from headrace.workers.inference.media import Media
from headrace.workers.inference.queues import STALL_SECONDS, JobQueue, JobQueues, StartedRow

_MOST_BYTES_IN_FLIGHT = 256 * MIB
_TIMER_SECONDS = 0.25
_CLAIM_AGAIN_SECONDS = 2

log = logging.getLogger(__name__)

_Slot = asyncio.Task[None]


class Runner:
    def __init__(
        self,
        engine: Engine,
        shortcuts: Shortcuts,
        media: Media,
        settings: Settings,
        on_answered: Callable[[Shard], None],
    ) -> None:
        """`on_answered` is called when a shard has no row left to answer."""
        row_seconds = settings.row_timeout_seconds
        self.death: str | None = None
        self.halted = False
        self.answers = 0
        # How often a busy worker looks for a small job.
        self.cut_in_seconds = 1.0
        # Why rows wait, by a job's id or an endpoint's path. Other threads read this, so it is never changed in place.
        self.waits: dict[str, Wait] = {}
        self._engine = engine
        self._shortcuts = shortcuts
        self._media = media
        self._default_caps = {model: settings.default_cap(model) for model in settings.models}
        self._on_answered = on_answered
        self._timeout = Reply.missing("request_timeout", f"The row had no answer after {row_seconds:g} seconds.")
        self._queues = JobQueues(row_seconds, settings.lease_seconds)
        self._rows: dict[_Slot, StartedRow] = {}
        self._bytes = 0
        self._probing = False
        self._changed = asyncio.Event()

    @property
    def in_flight(self) -> int:
        return len(self._rows) + self._probing

    @property
    def capacity(self) -> int:
        return self._engine.progress().capacity

    async def wait_for_room(self, found_nothing: PassOver | None = None, *, has_cut_in: bool = False) -> PassOver:
        """Wait until a shard is wanted, and return the work that the claim should pass over.

        `found_nothing` is the last result, if that claim found no shard. That result comes again only after a pause.
        """
        claim_again_at = time.monotonic() + _CLAIM_AGAIN_SECONDS
        # A job that has just cut in may have another shard.
        cut_in_at = time.monotonic() + (0 if has_cut_in else self.cut_in_seconds)
        while not self.halted:
            self._fill()
            unwanted = self._queues.pass_over(self._has_room(self.capacity))
            if unwanted and unwanted.larger_than:
                if time.monotonic() >= cut_in_at:
                    return unwanted
            elif unwanted and (unwanted != found_nothing or time.monotonic() > claim_again_at):
                return unwanted
            await self._wait_for_change()
        return PassOver()

    def _has_room(self, capacity: int) -> bool:
        return self._bytes <= _MOST_BYTES_IN_FLIGHT and len(self._rows) < capacity

    async def admit(self, shard: Shard, indexes: Iterable[int]) -> None:
        """Queue these tasks of the shard. They start as the engine has room."""
        self._queues.add(shard, indexes)
        self._fill()

    async def isolate(self, isolating: bool) -> None:
        """While isolating, only the rows that were admitted last may start."""
        self._queues.isolating, self._queues.isolated_queue = isolating, None

    async def drain(self, seconds: float = math.inf) -> bool:
        """Wait until no row is in flight. Gives up once the engine has made no token or answer for `seconds`."""
        made, give_up_at = None, 0.0
        while self._rows and not self.halted:
            latest = (self._engine.progress().tokens, self.answers)
            if latest != made:
                made, give_up_at = latest, time.monotonic() + seconds
            if time.monotonic() > give_up_at:
                return False
            await self._wait_for_change()
        return True

    async def probe(self, endpoint: str, body: Body) -> None:
        """Send a request that belongs to no job. The watchdog covers it as it does a row."""
        self._probing = True
        try:
            with suppress(PutOff):
                await self._engine.answer(endpoint, body)
        except EngineDead as error:
            self._die(error)
        finally:
            self._probing = False

    async def fail(self, shard: Shard, index: int, reply: Reply) -> None:
        self._answered(shard, index, reply)

    async def run_timers(self) -> None:
        """Abandon the rows of lost shards and rows past their deadline, and start the deferred rows that are due."""
        while not self.halted:
            await asyncio.sleep(_TIMER_SECONDS)
            now = time.monotonic()
            for slot, row in list(self._rows.items()):
                if row.shard.lost or row.deadline < now:
                    self._abandon(slot)
                    if not row.shard.lost:
                        self._answered(row.shard, row.index, self._timeout)
            for row in self._queues.sweep():
                self._answered(row.shard, row.index, self._timeout)
            self.waits = self._queues.waits()
            self._fill()
            self._preempt_stalled_rows()
            # The engine's capacity may have grown.
            self._changed.set()

    def _preempt_stalled_rows(self) -> None:
        """Rows that hang free no place, so their job gives a waiting owner one place for each STALL_SECONDS."""
        stalled = [queue for queue in self._queues if queue.in_flight and queue.is_stalled]
        if self._queues.isolating:
            for queue in stalled:
                if queue is not self._queues.isolated_queue:
                    self._preempt(queue)
            return
        capacity = self.capacity
        waiting = self._queues.next_queue(capacity)
        if not (stalled and waiting) or self.halted:
            return
        in_flight = self._queues.in_flight_by_owner()
        largest = max(stalled, key=lambda queue: in_flight[queue.owner])
        if in_flight[waiting.owner] < min(in_flight[largest.owner] - 1, largest.silent_seconds // STALL_SECONDS):
            self._preempt(largest)
            self._start(self._take(waiting, capacity))

    def _preempt(self, queue: JobQueue) -> None:
        """Abandon the queue's youngest row in flight, which has done least. It starts again later."""
        slots = [slot for slot, row in self._rows.items() if row.queue is queue]
        row = self._abandon(max(slots, key=lambda slot: self._rows[slot].deadline))
        queue.pending.appendleft((row.shard, row.index))

    def _abandon(self, slot: _Slot) -> StartedRow:
        slot.cancel()
        return self._finish(slot)

    async def _wait_for_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _fill(self) -> None:
        while not self.halted and (row := self._next_row()):
            self._start(row)

    def _start(self, row: StartedRow) -> None:
        self._rows[asyncio.create_task(self._run_slot())] = row

    def _next_row(self) -> StartedRow | None:
        """The next row, if one is waiting and the engine has room."""
        capacity = self._engine.progress().capacity
        if self._has_room(capacity) and (queue := self._queues.next_queue(capacity)):
            return self._take(queue, capacity)
        return None

    def _take(self, queue: JobQueue, capacity: int) -> StartedRow:
        row = self._queues.take(queue, capacity)
        self._bytes += len(row.body)
        row.shard.count_in_flight(row.body, 1)
        return row

    async def _run_slot(self) -> None:
        slot = asyncio.current_task()
        assert slot
        row: StartedRow | None = self._rows[slot]
        while row:
            self._rows[slot] = row
            shard = row.shard
            # A row must not be failed for a death that a shortcut caused.
            way = self._engine if shard.isolated else self._shortcuts
            reply: Reply | PutOff
            try:
                reply = await self._ask(way, row)
            except EngineDead as error:
                self._die(error)
                return
            except PutOff as fault:
                reply = fault.with_traceback(None)
            except Exception as error:
                log.exception("The engine failed on a row.", extra=shard.context)
                reply = Reply.refusal(500, f"{type(error).__name__}: {error}", "engine_error")
            # vLLM answers a cancelled request with an error. That, or anything after a halt, is not the row's outcome.
            if slot not in self._rows or self.halted:
                return
            self._finish(slot)
            if isinstance(reply, PutOff):
                self._queues.defer(row, reply)
            else:
                self._queues.note_answer(row.queue)
                self._answered(shard, row.index, reply)
            row = self._next_row()

    async def _ask(self, way: Engine | Shortcuts, row: StartedRow) -> Reply:
        OWNER.set(row.shard.claim.owner)
        endpoint, request = row.shard.endpoint, self._request(row)
        if parts := endpoint.media_parts(request, row.body):
            reply = await self._media.answer(row.queue.owner, parts, partial(way.answer, endpoint.path, request))
        else:
            reply = await way.answer(endpoint.path, request)
        if "truncate_prompt_tokens" in request:
            reply.prompt_cut = endpoint.was_cut(request, reply, self._engine.progress().context)
        return endpoint.as_expected(row.body, reply)

    def _request(self, row: StartedRow) -> Body:
        body: Body = msgspec.json.decode(row.body)
        claim = row.shard.claim
        # The model may have had another name when the job was planned.
        model = body["model"] = claim.model
        guided.translate(body)
        if cap := self._default_caps.get(model):
            row.shard.endpoint.apply_default_cap(body, cap)
        self._engine.apply_terms(claim.endpoint, body, row.shard.terms)
        return body

    def _die(self, error: EngineDead) -> None:
        self.death = self.death or error.message
        self.halted = True
        self._changed.set()

    def _finish(self, slot: _Slot) -> StartedRow:
        row = self._rows.pop(slot)
        self._queues.finish(row)
        self._bytes -= len(row.body)
        row.shard.count_in_flight(row.body, -1)
        self._changed.set()
        return row

    def _answered(self, shard: Shard, index: int, reply: Reply) -> None:
        self.answers += 1
        task = shard.tasks[index]
        if shard.budget:
            shard.budget.spend(task, reply)
        shard.answered.append(Outcome.of(index, task, reply))
        shard.unanswered -= 1
        if not shard.unanswered:
            self._on_answered(shard)
