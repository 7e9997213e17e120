"""A coordinator's helpers: a process for each further core, which runs errands and nothing else."""

import ctypes
import logging
import os
import signal
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import count
from multiprocessing import get_context
from multiprocessing.connection import Connection
from multiprocessing.context import ForkContext, SpawnContext
from queue import Queue

from headrace.base.machine import coordinator_cores
from headrace.base.settings import Settings
from headrace.formats.checkpoints import checked_by
from headrace.storage import readers
from headrace.workers import lifetime
from headrace.workers.consumer import in_background
from headrace.workers.coordinator import errand_wire
from headrace.workers.coordinator.heap import tune_heap
from headrace.workers.interpreter import calm_gc

# A helper has its next errand at hand when it ends one.
_SEATS_EACH = 2

log = logging.getLogger(__name__)


class _Sent(Future[bytes | None]):
    """Cancelling also stops an errand that has begun, at its next checkpoint."""

    def __init__(self, errand: bytes) -> None:
        super().__init__()
        self.errand = errand
        self.stop: Callable[[], None] = lambda: None

    def cancel(self) -> bool:
        self.stop()
        return super().cancel()


class _Helper:
    """Each has a pipe of its own, so its death is seen at once, even in the middle of a message."""

    def __init__(self, settings: Settings, context: ForkContext | SpawnContext) -> None:
        self._pipe, theirs = context.Pipe()
        # The number of an errand that is not wanted.
        self._abandoned = context.RawValue(ctypes.c_long, -1)
        self._numbers = count()
        self._process = context.Process(
            target=_serve, args=[settings, os.getpid(), theirs, self._abandoned], daemon=True
        )
        with theirs:
            self._process.start()

    def run(self, sent: _Sent) -> bytes | None:
        """Raises OSError or EOFError if the helper has died."""
        sent.stop = partial(setattr, self._abandoned, "value", next(self._numbers))
        errand, sent.errand = sent.errand, b""
        self._pipe.send_bytes(errand)
        del errand
        return self._pipe.recv_bytes() or None

    def close(self) -> None:
        self._pipe.close()
        self._process.kill()
        self._process.join()


class Helpers:
    def __init__(self, settings: Settings) -> None:
        self.bench = readers.workbench(settings)
        self.count = coordinator_cores(settings) - 1
        self._waiting: Queue[_Sent] = Queue()

    def start(self) -> None:
        """Call this before any thread starts. Forks share the memory that this process's imports took."""
        for helper in [_Helper(self.bench.settings, get_context("fork")) for _ in range(self.count)]:
            in_background("helper", partial(self._keep_busy, helper))

    def seats(self) -> int:
        return _SEATS_EACH * self.count

    def has_room(self) -> bool:
        return self._waiting.unfinished_tasks < self.seats()

    @property
    def has_idle_one(self) -> bool:
        return self._waiting.unfinished_tasks < self.count

    def take(self, errand: bytes) -> Future[bytes | None]:
        self._waiting.put(sent := _Sent(errand))
        return sent

    def _keep_busy(self, helper: _Helper) -> None:
        while True:
            helper = self._run_next(helper)
            self._waiting.task_done()

    def _run_next(self, helper: _Helper) -> _Helper:
        """Returns the helper, or the one that takes its place."""
        sent = self._waiting.get()
        try:
            if sent.set_running_or_notify_cancel():
                sent.set_result(helper.run(sent))
        except (OSError, EOFError):
            log.warning("A helper died, so another is started. Memory may have run out.")
            sent.set_result(None)
            helper.close()
            return _Helper(self.bench.settings, get_context("spawn"))
        return helper


def _serve(settings: Settings, coordinator: int, pipe: Connection, abandoned: ctypes.c_long) -> None:
    lifetime.follow_parent(coordinator)
    # Ctrl-C reaches the whole group, and the coordinator decides what it means.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    tune_heap()
    calm_gc()
    bench = readers.workbench(settings)

    def check(number: int) -> None:
        if abandoned.value == number:
            raise errand_wire.Abandoned

    with suppress(OSError, EOFError):
        for number in count():
            with checked_by(partial(check, number)):
                pipe.send_bytes(errand_wire.run(pipe.recv_bytes(), bench) or b"")
