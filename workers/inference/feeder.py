"""Claims shards and feeds them to the runner, alone and in small groups if engines have died under them."""

import asyncio
import logging
import math
import threading
from collections import deque
from collections.abc import Coroutine, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from headrace.base.errors import BadRequest, LeaseLost
from headrace.jobs.endpoints.kinds import check_kinds
from headrace.jobs.records import Reply
from headrace.storage.outages import wait_out
from headrace.storage.postgres import catalog, replicas
from headrace.storage.postgres.keys import OPERATOR
from headrace.storage.postgres.transitions import jobs, shards
from headrace.storage.postgres.transitions.shards import Claim, PassOver
from headrace.storage.services import Services
from headrace.workers.inference.leases import Leases, Shard
from headrace.workers.inference.runner import Runner

_DEATHS_TO_FAIL_A_ROW = 2
# Each death costs a model load, so a suspect group is cut into many and not into two.
_SPLIT = 8
_CRASHED = Reply.missing("engine_crashed", "The engine died or hung twice while it ran this row alone.")

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass
class Feeder:
    services: Services
    leases: Leases
    runner: Runner
    loop: asyncio.AbstractEventLoop
    worker_id: str
    model: str
    pin: str
    former_pin: str | None = None
    # Once set, it claims no more.
    closed: bool = False
    # Each one's pin.
    adapters: Mapping[str, str] = field(default_factory=dict)
    # What the engine does, if it says.
    kinds: list[str] | None = None
    _feeding: threading.Lock = field(default_factory=threading.Lock)
    # The models in the order of their next claims, and the rows that the first has had in a run.
    _order: list[str] = field(default_factory=list)
    _run_rows: int = 0

    @property
    def drained(self) -> bool:
        return self.closed and not self._feeding.locked() and not self.leases.all()

    def feed(self) -> None:
        """Answer a ticket: claim a shard whenever the engine has room, until none is left."""
        with self._feeding:
            if not self.closed:
                self._feed()

    def _feed(self) -> None:
        if self.former_pin:
            jobs.rename_pin(self.services.db, self.model, self.former_pin, self.pin)
        in_vain = None
        while True:
            self.leases.wait_for_storage()
            # A shard claimed sooner would wait here, while at a job's end another worker may be idle.
            unwanted = self._on_loop(self.runner.wait_for_room(in_vain))
            if self.closed or self.runner.halted:
                return
            claim = self._claim(unwanted)
            in_vain = None if claim else unwanted
            if claim is None:
                if any(unwanted):
                    continue  # What was passed over may soon be wanted.
                return
            if self.runner.halted:
                shards.release(self.services.db, [claim.lease])
                return
            if not claim.job_has_started and self._refuses(claim):
                continue
            shard = self.leases.take(claim)
            self._run_rows += len(shard.todo)
            if not shard.isolated:
                self._on_loop(self.runner.admit(shard, shard.todo))
                continue
            self._on_loop(self.runner.isolate(True))
            try:
                with suppress(LeaseLost):
                    self._isolate(shard)
            finally:
                self._on_loop(self.runner.isolate(False))

    def _claim(self, unwanted: PassOver) -> Claim | None:
        pins = {self.model: self.pin, **self.adapters}
        db, seconds = self.services.db, self.services.settings.lease_seconds
        for model in self._in_order() if self.adapters else pins:
            if claim := shards.claim(db, model, pins[model], self.worker_id, seconds, unwanted):
                return claim
        return None

    def _refuses(self, claim: Claim) -> bool:
        if self.kinds is None:
            return False
        job = wait_out(partial(catalog.get, self.services.db, OPERATOR, claim.job_id))
        try:
            check_kinds(claim.model, [claim.endpoint, *job.kind.needs], self.kinds)
        except BadRequest as error:
            wait_out(partial(jobs.refuse, self.services.db, job, error.as_entry()))
            return True
        return False

    def _in_order(self) -> Iterator[str]:
        """Those with work. A step is quickest with few adapters, so each gets a batch's worth before the next."""
        self._order = self._order or [self.model, *self.adapters]
        waiting = replicas.with_work(self.services.db, self._order)
        if self._run_rows >= self.runner.capacity:
            self._move_on()
        for _ in range(len(self._order)):
            if self._order[0] in waiting:
                yield self._order[0]
            self._move_on()

    def _move_on(self) -> None:
        self._order.append(self._order.pop(0))
        self._run_rows = 0

    def _on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def _isolate(self, shard: Shard) -> None:
        claim = shard.claim
        log.warning("Running a shard alone after %d deaths.", claim.strikes, extra=shard.context)
        suspects = sorted(set(claim.suspects) & set(shard.todo)) or shard.todo
        rest = sorted(set(shard.todo) - set(suspects))
        size = math.ceil(len(suspects) / _SPLIT)
        groups = [suspects[at : at + size] for at in range(0, len(suspects), size)]
        if suspects == claim.suspects and claim.lone_deaths >= _DEATHS_TO_FAIL_A_ROW:
            log.warning("A row is failed for killing the engine.", extra=shard.context)
            self._on_loop(self.runner.settle(shard, suspects[0], _CRASHED))
            self.leases.record(shard)
            groups = []
        self._on_loop(self.runner.drain())
        waiting = deque(filter(None, [*groups, rest]))
        while waiting:
            group = waiting.popleft()
            # A death counts against a row only on an engine that was well just before.
            self._on_loop(self.runner.probe(claim.endpoint, shard.endpoint.canary(self.model)))
            self._note(shard, group)
            self._on_loop(self.runner.admit(shard, group))
            # By then the watchdog has had its say, so rows that still hang do the engine no harm.
            drained = self._on_loop(self.runner.drain(2 * self.services.settings.stall_seconds))
            self.leases.record(shard)
            self._note(shard, [])
            if not drained:
                self._on_loop(self.runner.admit(shard, chain.from_iterable(waiting)))
                return

    def _note(self, shard: Shard, group: list[int]) -> None:
        note = partial(shards.note_suspects, self.services.db, shard.claim.lease, group)
        if self.runner.halted or not self.leases.persist(shard, note):
            raise LeaseLost("A lease was lost.")
