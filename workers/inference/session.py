"""One loaded model, from its start to its drained stop."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from enum import Enum

from headrace.storage.postgres import fleet
from headrace.storage.postgres.replicas import ModelInfo, unloaded
from headrace.storage.services import Services
from headrace.workers.consumer import briefly, show_alive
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
# Compose and most spot notices allow at least 10 s in all.
_HAND_BACK_SECONDS = 5
_LAST_WORDS_SECONDS = 2
# Between turns. An engine that is killed leaves its shared memory behind, and that would add up.
_CLEARING_SECONDS = 20

log = logging.getLogger(__name__)


class Ending(Enum):
    """Only after DRAINED is the process fit for another session."""

    DRAINED = "drained"
    STOPPED = "stopped"
    LOAD_FAILED = "load failed"
    ENGINE_DIED = "engine died"


class EngineSession:
    """The loop, the leases and the heartbeat are the worker's, and outlast it."""

    def __init__(
        self,
        services: Services,
        loop: asyncio.AbstractEventLoop,
        leases: Leases,
        heartbeat: Heartbeat,
        model: str,
        shortcut_deaths: Mapping[str, int],
    ) -> None:
        self.shortcut_deaths = shortcut_deaths
        self._shortcuts = Shortcuts(services.settings.models[model].shortcuts, shortcut_deaths)
        self._services = services
        self._settings = services.settings
        self._loop = loop
        self._leases = leases
        self._heartbeat = heartbeat
        self._model = model
        self._context = {"worker": heartbeat.worker_id, "model": model}
        self.loaded: Loaded | None = None
        self._draining = False
        self._stopping = False

    def drain(self) -> None:
        """Claim no more, and end when every shard that is held has been recorded."""
        self._draining = True

    def stop(self) -> None:
        """End now, and hand back what is unfinished."""
        self._stopping = True

    def run(self, on_ready: Callable[[Feeder], None]) -> Ending:
        """Load the model, and watch it until the end. It has rows only while another thread calls the feeder."""
        self._heartbeat.shortcuts = {}
        self._heartbeat.seats = self._unloaded() | self._heartbeat.seats
        self._heartbeat.announce("loading", model=self._model, pin=None)
        log.info("Loading the model.", extra=self._context)
        loading = asyncio.run_coroutine_threadsafe(load(self._model, self._settings, self._shortcuts), self._loop)
        while not wait([loading], _WATCH_SECONDS).done:
            if self._stopping:
                self._heartbeat.sign_off("stopped")
                return Ending.STOPPED
        error = loading.exception()
        if isinstance(error, ProbeKilledEngine):
            return self._end(error.message)
        if error:
            reason = describe(error)
            log.error("The model did not load. %s", reason, extra=self._context)
            self._heartbeat.seats = self._heartbeat.seats | self._unloaded(reason)
            self._heartbeat.sign_off("failed", reason[:2000])
            return Ending.LOAD_FAILED
        return self._serve(loading.result(), on_ready)

    def _unloaded(self, error: str | None = None) -> dict[str, ModelInfo]:
        return dict.fromkeys([self._model, *self._settings.adapters_of(self._model)], unloaded(self._model, error))

    def _serve(self, loaded: Loaded, on_ready: Callable[[Feeder], None]) -> Ending:
        engine, pin, former_pin, seats, _ = loaded
        adapters = {name: seat["pin"] for name, seat in seats.items() if name != self._model and seat["pin"]}
        runner = Runner(
            engine,
            self._settings.row_timeout_seconds,
            self._settings.models[self._model].default_max_tokens,
            self._leases.record_soon,
            self._shortcuts,
            self._model,
            outage_seconds=self._settings.lease_seconds,
            adapter_caps={name: self._settings.default_cap(name) for name in adapters},
            media=Media(self._services.store, self._settings, engine),
        )
        patrol = asyncio.run_coroutine_threadsafe(runner.patrol(), self._loop)
        worker_id = self._heartbeat.worker_id
        feeder = Feeder(self._services, self._leases, runner, self._loop, worker_id, self._model, pin, former_pin)
        feeder.adapters, feeder.kinds = adapters, seats[self._model]["kinds"]
        self._heartbeat.seats = self._heartbeat.seats | seats
        self.loaded = loaded
        on_ready(feeder)
        self._heartbeat.shortcuts = self._shortcuts.standings
        self._heartbeat.announce("ready", pin=pin)
        log.info("Ready.", extra=self._context)

        death = self._watch(engine, runner, feeder)
        runner.halted = True
        patrol.cancel()
        ending = self._end(death)
        if not death:
            seconds = _CLEARING_SECONDS if self._heartbeat.goes_on else _LAST_WORDS_SECONDS
            wait([asyncio.run_coroutine_threadsafe(engine.stop(), self._loop)], seconds)
        return ending

    def _watch(self, engine: Engine, runner: Runner, feeder: Feeder) -> str | None:
        """Wait until it is time to end, or return how the engine died."""
        settings = self._settings
        steps = answers = 0
        stalled = idle = 0.0
        while not self._stopping and not feeder.drained:
            # Time is counted in turns, so a pause of the whole process does not look like a stall.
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
            if answered or self._leases.all() or runner.waits:
                idle = 0
            if settings.idle_exit_seconds and idle > settings.idle_exit_seconds and not self._draining:
                log.info("Idle, so exiting.", extra=self._context)
                self.drain()
            feeder.closed = self._draining
            self._heartbeat.in_flight, self._heartbeat.tokens = runner.in_flight, progress.tokens
            self._heartbeat.shortcuts = self._shortcuts.standings
            self._heartbeat.waits = runner.waits
            self._leases.record_due(min(_RECORD_SECONDS, settings.lease_seconds / 6) * self._heartbeat.slowdown)
        return None

    def _end(self, death: str | None) -> Ending:
        if death:
            log.error("%s Restarting the engine.", death, extra=self._context)
            self.shortcut_deaths = self._shortcuts.deaths()
        briefly(lambda: self._leave(death), _HAND_BACK_SECONDS + _LAST_WORDS_SECONDS)
        if self._stopping:
            return Ending.STOPPED
        return Ending.ENGINE_DIED if death else Ending.DRAINED

    def _leave(self, death: str | None) -> None:
        self._leases.hand_back(_HAND_BACK_SECONDS, died=bool(death))
        self._heartbeat.in_flight, self._heartbeat.waits = 0, {}
        self._heartbeat.sign_off("stopped", death)
        if death:
            fleet.count_restart(self._services.db, self._model)
