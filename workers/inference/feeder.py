"""Claims shards and feeds them to the runner, alone and in small groups if engines have died under them."""

import asyncio
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Coroutine, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TypeVar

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
# Each death costs a model load, so a suspect group is cut into many parts and not into two.
_SPLIT = 8
_QUICK_SECONDS = 0.5
_LARGE_SHARD = 1000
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
    # The pins of the model and of its adapters.
    pins: Mapping[str, str]
    # The kinds of row that the engine serves, if it says.
    kinds: list[str] | None = None
    # A closed feeder claims no more shards.
    closed: bool = False

    def __post_init__(self) -> None:
        self._feeding = threading.Lock()
        # The models in the order of their next claims, and the rows that the first has had since it came first.
        self._order = deque(self.pins)
        self._first_models_rows = 0
        self._admitted_at = -math.inf

    @property
    def drained(self) -> bool:
        return self.closed and not self._feeding.locked() and not self.leases.all()

    def feed(self) -> None:
        """Answer a ticket: claim a shard whenever the engine has room, until none is left."""
        with self._feeding:
            if not self.closed:
                self._feed()

    def _feed(self) -> None:
        found_nothing: PassOver | None = None
        has_cut_in = False
        while True:
            self.leases.wait_for_storage()
            # A shard that was claimed sooner would wait here, while at a job's end another worker may be idle.
            unwanted = self._on_loop(self.runner.wait_for_room(found_nothing, has_cut_in=has_cut_in))
            if self.closed or self.runner.halted:
                return
            claim = self._claim(unwanted)
            found_nothing = None if claim else unwanted
            has_cut_in = bool(claim and unwanted.larger_than)
            if claim is None:
                if any(unwanted):
                    continue  # The work that was passed over may soon be wanted.
                return
            shard = self._take(claim)
            while shard and self._may_read_ahead(shard, unwanted):
                self._admitted_at = time.monotonic()
                asyncio.run_coroutine_threadsafe(self.runner.admit(shard, shard.todo), self.loop)
                self.leases.wait_for_storage()
                claim = self._claim(unwanted)
                shard = claim and self._take(claim)
                if shard:
                    unwanted = self._on_loop(self.runner.wait_for_room())
            if shard:
                self._run(shard)

    def _may_read_ahead(self, shard: Shard, unwanted: PassOver) -> bool:
        """An engine that gets through a shard this quickly would run dry while the next was claimed and read."""
        is_quick = time.monotonic() - self._admitted_at < _QUICK_SECONDS
        # Shards shrink towards a job's end, where another worker may want the next.
        is_plain = len(shard.todo) >= _LARGE_SHARD and not (shard.isolated or shard.budget or any(unwanted))
        return is_quick and is_plain and not (self.closed or self.runner.halted)

    def _take(self, claim: Claim) -> Shard | None:
        if self.runner.halted:
            shards.release(self.services.db, [claim.lease])
            return None
        if not claim.job_has_started and self._refuses(claim):
            return None
        shard = self.leases.take(claim)
        self._first_models_rows += len(shard.todo)
        return shard

    def _run(self, shard: Shard) -> None:
        if not shard.isolated:
            self._admitted_at = time.monotonic()
            self._on_loop(self.runner.admit(shard, shard.todo))
            return
        self._on_loop(self.runner.isolate(True))
        try:
            with suppress(LeaseLost):
                self._find_killer_row(shard)
        finally:
            self._on_loop(self.runner.isolate(False))

    def _claim(self, unwanted: PassOver) -> Claim | None:
        db, seconds = self.services.db, self.services.settings.lease_seconds
        models = self._models_with_work() if len(self.pins) > 1 else self.pins
        for model in models:
            if claim := shards.claim(db, model, self.pins[model], self.worker_id, seconds, unwanted):
                return claim
        return None

    def _refuses(self, claim: Claim) -> bool:
        if self.kinds is None:
            return False
        read = partial(wait_out, partial(catalog.get, self.services.db, OPERATOR, claim.job_id))
        job = read()
        try:
            check_kinds(claim.model, [claim.endpoint, *job.kind.needs], self.kinds)
        except BadRequest as error:
            # The job's plan may be published meanwhile, which moves its fence.
            while job.ending is None and job.ended_at is None:
                wait_out(partial(jobs.refuse, self.services.db, job, error.as_entry()))
                job = read()
            return True
        return False

    def _models_with_work(self) -> Iterator[str]:
        """A step is quickest with few adapters, so each model gets a batch's worth of rows before the next."""
        with_work = replicas.with_work(self.services.db, self.pins)
        if self._first_models_rows >= self.runner.capacity:
            self._rotate()
        for _ in self.pins:
            if self._order[0] in with_work:
                yield self._order[0]
            self._rotate()

    def _rotate(self) -> None:
        self._order.rotate(-1)
        self._first_models_rows = 0

    def _on_loop(self, work: Coroutine[object, None, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def _find_killer_row(self, shard: Shard) -> None:
        claim = shard.claim
        log.warning("Running a shard alone after %d deaths.", claim.strikes, extra=shard.context)
        suspects = sorted(set(claim.suspects) & set(shard.todo)) or shard.todo
        rest = sorted(set(shard.todo) - set(suspects))
        size = math.ceil(len(suspects) / _SPLIT)
        groups = [suspects[at : at + size] for at in range(0, len(suspects), size)]
        if suspects == claim.suspects and claim.lone_deaths >= _DEATHS_TO_FAIL_A_ROW:
            log.warning("A row is failed for killing the engine.", extra=shard.context)
            self._on_loop(self.runner.fail(shard, suspects[0], _CRASHED))
            self.leases.record(shard)
            groups = []
        self._on_loop(self.runner.drain())
        waiting = deque(filter(None, [*groups, rest]))
        while waiting:
            group = waiting.popleft()
            # A death counts against a row only on an engine that was well just before.
            self._on_loop(self.runner.probe(claim.endpoint, shard.endpoint.canary(self.model)))
            self._note_suspects(shard, group)
            self._on_loop(self.runner.admit(shard, group))
            # The watchdog would have fired within this time, so rows that still hang are doing the engine no harm.
            drained = self._on_loop(self.runner.drain(2 * self.services.settings.stall_seconds))
            self.leases.record(shard)
            self._note_suspects(shard, [])
            if not drained:
                self._on_loop(self.runner.admit(shard, chain.from_iterable(waiting)))
                return

    def _note_suspects(self, shard: Shard, group: list[int]) -> None:
        note = partial(shards.note_suspects, self.services.db, shard.claim.lease, group)
        if self.runner.halted or not self.leases.persist(shard, note):
            raise LeaseLost("A lease was lost.")
