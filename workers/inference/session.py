"""One loaded model, from its start to its drained stop."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from enum import Enum, auto

from headrace.storage.postgres import fleet
from headrace.storage.postgres.worker_rows import WorkerReport, WorkerState
from headrace.storage.services import Services
from headrace.workers.consumer import show_alive, with_timeout
from headrace.workers.engines.protocol import Engine
from headrace.workers.engines.shortcuts import ProbeKilledEngine, Shortcuts
from headrace.workers.inference.child_errors import describe
from headrace.workers.inference.feeder import Feeder
from headrace.workers.inference.heartbeat import Heartbeat
from headrace.workers.inference.leases import Leases
from headrace.workers.inference.loading import Loaded, load
from headrace.workers.inference.media import Media
from headrace.workers.inference.runner import Runner

_WATCH_SECONDS = 0.2
_RECORD_SECONDS = 5
# Compose and most spot notices allow at least 10 s for a whole stop.
_HAND_BACK_SECONDS = 5
SIGN_OFF_SECONDS = 2
# Between turns an engine has longer to stop, since each engine that is killed leaves its shared memory behind.
_STOP_BETWEEN_TURNS_SECONDS = 20

log = logging.getLogger(__name__)


class Ending(Enum):
    DRAINED = auto()
    STOPPED = auto()
    LOAD_FAILED = auto()
    ENGINE_DIED = auto()


class EngineSession:
    """Runs `worker.model`, and keeps that report up to date. The caller runs `loop` and the heartbeat on threads."""

    def __init__(
        self, services: Services, loop: asyncio.AbstractEventLoop, worker: WorkerReport, deaths: Mapping[str, int]
    ) -> None:
        self.leases = Leases(services)
        self.heartbeat = Heartbeat(services.settings, self.leases, worker)
        self.shortcut_deaths = deaths
        # Whether another session follows under the same worker id.
        self.has_successor = False
        self._shortcuts = Shortcuts(services.settings.models[worker.model].shortcuts, deaths)
        self._services = services
        self._settings = services.settings
        self._loop = loop
        self._worker = worker
        self._context = {"worker": worker.id, "model": worker.model}
        self._draining = False
        self._stopping = False

    def drain(self) -> None:
        """Claim no more, and end when every shard that is held has been recorded."""
        self._draining = True

    def stop(self) -> None:
        """End now, and hand back what is unfinished."""
        self._stopping = True

    def shut_down(self) -> None:
        """Stop because the whole worker is stopping."""
        self.has_successor = False
        self.stop()

    def load_with(self, work: Callable[[], None]) -> bool:
        """Show the model as loading during `work`, which leaves no thread for a fork to copy. False if stopped."""
        thread = threading.Thread(target=work, name="warm-up", daemon=True)
        thread.start()
        announced_at = time.monotonic() - self._settings.lease_seconds
        while thread.is_alive():
            if self._stopping:
                self._sign_off("stopped")
                return False
            if time.monotonic() - announced_at > min(2, self._settings.lease_seconds / 4):
                announced_at = time.monotonic()
                self.heartbeat.announce("loading")
            thread.join(_WATCH_SECONDS)
        return True

    def run(self, on_ready: Callable[[Loaded, Feeder], None]) -> Ending:
        """Load the model, and watch it until the end. The engine has rows only once another thread calls the feeder."""
        self.heartbeat.announce("loading")
        log.info("Loading the model.", extra=self._context)
        model = self._worker.model
        loading = asyncio.run_coroutine_threadsafe(load(model, self._settings, self._shortcuts), self._loop)
        while not wait([loading], _WATCH_SECONDS).done:
            if self._stopping:
                self._sign_off("stopped")
                return Ending.STOPPED
        error = loading.exception()
        if isinstance(error, ProbeKilledEngine):
            return self._end(error.message)
        if error:
            reason = describe(error)
            log.error("The model did not load. %s", reason, extra=self._context)
            self._worker.unload(reason)
            self._sign_off("failed", reason[:2000])
            return Ending.LOAD_FAILED
        return self._serve(loading.result(), on_ready)

    def _serve(self, loaded: Loaded, on_ready: Callable[[Loaded, Feeder], None]) -> Ending:
        engine, settings, worker = loaded.engine, self._settings, self._worker
        pins = {name: info["pin"] for name, info in loaded.models.items() if info["pin"]}
        media = Media(self._services.store, settings, engine)
        runner = Runner(engine, self._shortcuts, media, settings, self.leases.record_soon)
        timers = asyncio.run_coroutine_threadsafe(runner.run_timers(), self._loop)
        kinds = loaded.models[worker.model]["kinds"]
        feeder = Feeder(self._services, self.leases, runner, self._loop, worker.id, worker.model, pins, kinds)
        worker.models = worker.models | loaded.models
        on_ready(loaded, feeder)
        worker.pin, worker.shortcuts = loaded.pin, self._shortcuts.standings
        self.heartbeat.announce("ready")
        log.info("Ready.", extra=self._context)

        death = self._watch(engine, runner, feeder)
        runner.halted = True
        timers.cancel()
        ending = self._end(death)
        if not death:
            seconds = _STOP_BETWEEN_TURNS_SECONDS if self.has_successor else SIGN_OFF_SECONDS
            wait([asyncio.run_coroutine_threadsafe(engine.stop(), self._loop)], seconds)
        return ending

    def _watch(self, engine: Engine, runner: Runner, feeder: Feeder) -> str | None:
        """The watchdog. It returns None when it is time to end, or says how the engine died."""
        settings, worker = self._settings, self._worker
        steps = answers = 0
        stalled = idle = 0.0
        while not self._stopping and not feeder.drained:
            # Time is counted in passes of this loop, so a pause of the whole process does not look like a stall.
            time.sleep(_WATCH_SECONDS)
            show_alive(settings)
            progress = engine.progress()
            if runner.death or progress.dead:
                # Ctrl-C reaches the engine's processes too, and that is no row's doing.
                return None if self._stopping else runner.death or "The engine died."
            stepped, answered = progress.steps != steps, runner.answers != answers
            steps, answers = progress.steps, runner.answers
            stalled += _WATCH_SECONDS
            if stepped or answered or not runner.in_flight:
                stalled = 0
            if stalled > settings.stall_seconds:
                return f"The engine made no progress for {settings.stall_seconds:g} seconds."
            idle += _WATCH_SECONDS
            if answered or self.leases.all() or runner.waits:
                idle = 0
            if settings.idle_exit_seconds and idle > settings.idle_exit_seconds and not self._draining:
                log.info("Idle, so exiting.", extra=self._context)
                self.drain()
            feeder.closed = self._draining
            runner.cut_in_seconds = self.heartbeat.slowdown
            self.heartbeat.tokens = progress.tokens
            worker.in_flight, worker.waits = runner.in_flight, runner.waits or None
            worker.shortcuts = self._shortcuts.standings
            self.leases.record_due(min(_RECORD_SECONDS, settings.lease_seconds / 6) * self.heartbeat.slowdown)
        return None

    def _end(self, death: str | None) -> Ending:
        if death:
            log.error("%s Restarting the engine.", death, extra=self._context)
            self.shortcut_deaths = self._shortcuts.deaths()
        with_timeout(lambda: self._hand_back(death), _HAND_BACK_SECONDS + SIGN_OFF_SECONDS)
        if self._stopping:
            return Ending.STOPPED
        return Ending.ENGINE_DIED if death else Ending.DRAINED

    def _hand_back(self, death: str | None) -> None:
        self.leases.hand_back(_HAND_BACK_SECONDS, died=bool(death))
        self._worker.in_flight, self._worker.waits = 0, None
        self._sign_off("stopped", death)
        if death:
            fleet.count_restart(self._services.db, self._worker.model)

    def _sign_off(self, state: WorkerState, error: str | None = None) -> None:
        self.heartbeat.announce("loading" if self.has_successor else state, error)
