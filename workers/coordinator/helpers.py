"""A coordinator's helpers: a process for each further core, which runs errands and nothing else."""

import logging
import math
import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path

import psutil

from headrace.base.settings import MIB, Settings
from headrace.storage import readers
from headrace.workers import lifetime
from headrace.workers.coordinator import errand_wire
from headrace.workers.coordinator.heap import tune_heap
from headrace.workers.engines.tuning import within_cgroup
from headrace.workers.interpreter import calm_gc

# One process reads the input and merges what the helpers make, and it could not keep more of them busy.
_MOST_CORES = 16
# The memory that is allowed for each core. A large tokenizer takes a good part of it.
_CORE_BYTES = 512 * MIB
# A helper has its next errand at hand when it ends one.
_SEATS_EACH = 2

log = logging.getLogger(__name__)


def usable_cores() -> int:
    cores = min(len(os.sched_getaffinity(0)), _MOST_CORES)
    # A container sees every core of its machine, whatever its quota.
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return max(min(cores, within_cgroup(psutil.virtual_memory().total) // _CORE_BYTES), 1)


class Helpers:
    def __init__(self, settings: Settings) -> None:
        self.bench = readers.workbench(settings)
        self.count = (settings.coordinator_cores or usable_cores()) - 1
        self._pool: ProcessPoolExecutor | None = None
        self._lock = threading.Lock()
        self._taken = 0

    def start(self) -> None:
        """Call this before any thread starts. Forks share the memory that this process's imports took."""
        if self.count:
            self._pool = self._new_pool("fork")
            self._pool.submit(int).result()

    def _new_pool(self, method: str) -> ProcessPoolExecutor:
        context = multiprocessing.get_context(method)
        return ProcessPoolExecutor(self.count, context, _begin, (self.bench.settings, os.getpid()))

    def seats(self) -> int:
        return _SEATS_EACH * self.count if self._pool else 0

    def has_room(self) -> bool:
        return self._taken < self.seats()

    @property
    def has_idle_one(self) -> bool:
        return self._pool is not None and self._taken < self.count

    def take(self, errand: bytes) -> Future[bytes | None]:
        assert self._pool
        with self._lock:
            try:
                running = self._pool.submit(_run, errand)
            except BrokenProcessPool:
                log.warning("A helper died, so new ones are started. Memory may have run out.")
                self._pool = self._new_pool("spawn")
                running = self._pool.submit(_run, errand)
            self._taken += 1
        output: Future[bytes | None] = Future()

        def finish(ended: Future[bytes | None]) -> None:
            with self._lock:
                self._taken -= 1
            output.set_result(None if ended.exception() else ended.result())

        running.add_done_callback(finish)
        return output


_settings: list[Settings] = []


def _begin(settings: Settings, coordinator: int) -> None:
    lifetime.follow_parent(coordinator)
    # Ctrl-C reaches the whole group, and the coordinator decides what it means.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    tune_heap()
    calm_gc()
    _settings.append(settings)


def _run(errand: bytes) -> bytes | None:
    return errand_wire.run(errand, readers.workbench(*_settings))
