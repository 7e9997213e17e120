"""One turn, in a process of its own: choose a model, run its engine until the end, and say what follows."""

import logging
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import uvloop

from headrace.base.ids import new_id
from headrace.base.settings import ModelSettings, Settings
from headrace.storage.outages import wait_out
from headrace.storage.postgres import fleet, replicas
from headrace.storage.services import Services
from headrace.storage.startup import wait_until_usable
from headrace.storage.tickets import COORDINATOR, model_queue
from headrace.workers.consumer import consume, in_background, with_timeout
from headrace.workers.engines.protocol import engine_class
from headrace.workers.inference.child_errors import as_engines_process, describe
from headrace.workers.inference.feeder import Feeder
from headrace.workers.inference.loading import Loaded
from headrace.workers.inference.pin_upgrade import with_pin_upgrade
from headrace.workers.inference.session import SIGN_OFF_SECONDS, Ending, EngineSession
from headrace.workers.interpreter import calm_gc
from headrace.workers.lifetime import STOP_SIGNALS
from headrace.workers.supervisor.schedule import Schedule
from headrace.workers.supervisor.turn_timer import TurnTimer

_EXIT_CODES = {Ending.DRAINED: 0, Ending.STOPPED: 0, Ending.LOAD_FAILED: 1}

log = logging.getLogger(__name__)


def on_stop_signal(stop: Callable[[], object]) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stop())


def _as_standby() -> None:
    on_stop_signal(lambda: os._exit(0))
    as_engines_process()


def warm_up(model: ModelSettings) -> None:
    try:
        engine_class(model).warm_up()
    except Exception as error:
        log.warning("The engine %s could not be warmed up. %s", model.engine, describe(error))


class Turn:
    """The next turn gets the last schedule that was passed to `send`, however this process ends."""

    def __init__(self, settings: Settings, schedule: Schedule, send: Callable[[Schedule], None]) -> None:
        # The heartbeat has a second connection of its own.
        self._services = Services.of(schedule.as_settled(settings), connections=1)
        self._schedule = schedule
        self._send = send

    def run(self) -> None:
        schedule = self._schedule
        # A worker that is to exit when idle must not hold its GPU for a service that it cannot reach.
        wait_until_usable(self._services, self._services.settings.idle_exit_seconds)
        if schedule.has_failed:
            wait_out(self._report_failure)
            schedule.exit_code = 1
        elif schedule.takes_turns:
            wait_out(self._choose_model)
            self._take_turn()
        else:
            # With a new id, /v1/workers counts a restart and keeps the error of the engine that died.
            schedule.worker.id = new_id("worker_")
            schedule.begin(schedule.worker.model)
            schedule.exit_code = _EXIT_CODES.get(self._serve())

    def _report_failure(self) -> None:
        self._schedule.begin(next(iter(self._schedule.histories)))
        worker = self._schedule.worker
        worker.state, worker.error = "failed", worker.models[worker.model]["error"]
        fleet.report(self._services.db, worker, self._services.settings.lease_seconds)

    def _choose_model(self) -> None:
        schedule, worker_id = self._schedule, self._schedule.worker.id
        with self._services.db.transaction() as tx:
            replicas.lock_choice(tx)
            model = schedule.next_model or next(iter(schedule.wanted(tx)), None)
            schedule.begin(model or schedule.idle_choice(replicas.other_workers(tx, worker_id)))
            fleet.report(tx, schedule.worker, self._services.settings.lease_seconds)
            replicas.set_next_model(tx, worker_id, None)
        schedule.next_model = None

    def _take_turn(self) -> None:
        schedule, ending = self._schedule, self._serve()
        if ending is Ending.LOAD_FAILED:
            schedule.note_failed_load()
        # A session that drains though no other model was chosen has been idle for `idle_exit_seconds`.
        is_idle = ending is Ending.DRAINED and not schedule.next_model
        if is_idle and not wait_out(lambda: schedule.wanted(self._services.db)):
            schedule.exit_code = 0
            with_timeout(lambda: self._session.heartbeat.announce("stopped"), SIGN_OFF_SECONDS)

    def _serve(self) -> Ending:
        schedule, settings = self._schedule, self._services.settings
        history = schedule.histories[schedule.worker.model]
        schedule.is_loading = True
        self._send(schedule)
        model, loop = settings.models[schedule.worker.model], uvloop.new_event_loop()
        session = self._session = EngineSession(self._services, loop, schedule.worker, history.shortcut_deaths)
        session.has_successor = schedule.takes_turns
        on_stop_signal(session.shut_down)
        if not (schedule.takes_turns or session.load_with(partial(warm_up, model))):
            return Ending.STOPPED
        if not history.starts_cold:
            with suppress(Exception):  # The load will say what is wrong.
                engine_class(model).get_ready(_as_standby)
        in_background("heartbeat", session.heartbeat.run)
        in_background("engine", loop.run_forever)
        timer = TurnTimer(self._services.db, schedule, session, settings.turn_seconds)
        if schedule.takes_turns:
            in_background("turn timer", timer.run)
        ending = session.run(self._on_ready)
        schedule.is_loading = False
        history.ended_at, history.shortcut_deaths = time.monotonic(), session.shortcut_deaths
        history.time_factor = 2 * history.time_factor if timer.was_cut else 1
        return ending

    def _on_ready(self, loaded: Loaded, feeder: Feeder) -> None:
        schedule, services = self._schedule, self._services
        history = schedule.histories[feeder.model]
        history.ended_at, history.failures = time.monotonic(), 0
        schedule.is_loading = False
        schedule.settled |= loaded.settled
        self._send(schedule)
        calm_gc()
        feed = with_pin_upgrade(services.db, feeder.model, loaded.pin, feeder.feed)
        consume(services.settings.required("redis_url"), list(map(model_queue, feeder.pins)), 1, feed)
        services.tickets.offer(model_queue(feeder.model))
        # A job that reuses answers may have waited to hear this revision.
        services.tickets.offer(COORDINATOR)
