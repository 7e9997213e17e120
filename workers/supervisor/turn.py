"""One model's turn, in a process of its own, so that all its memory is freed when it ends."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress

from headrace.base.settings import Settings
from headrace.storage.outages import wait_out
from headrace.storage.postgres import fleet, replicas
from headrace.storage.postgres.database import Database, Transaction
from headrace.storage.services import Services
from headrace.storage.startup import wait_until_usable
from headrace.workers.consumer import briefly, in_background
from headrace.workers.engines.protocol import engine_class
from headrace.workers.inference.child_errors import as_engines_process
from headrace.workers.inference.session import Ending
from headrace.workers.inference.worker import Worker
from headrace.workers.supervisor.schedule import Rota
from headrace.workers.supervisor.turn_timer import Umpire

_LAST_WORDS_SECONDS = 2


def take_turn(settings: Settings, rota: Rota, tell: Callable[[Rota], None]) -> None:
    """The last rota that is told is the one that the next turn gets, however this process ends."""
    # One connection here, and one for the heartbeat.
    services = Services.of(rota.as_settled(settings), connections=1)
    wait_until_usable(services)
    if rota.is_hopeless:
        model = next(iter(rota.records))
        wait_out(lambda: _report(services.db, rota, model, "failed", rota.seats[model]["error"]))
        rota.exit_code = 1
    else:
        _serve(services, rota, wait_out(lambda: _choose(services.db, rota)), tell)
    tell(rota)


def _choose(db: Database, rota: Rota) -> str:
    with db.transaction() as tx:
        replicas.choose_alone(tx)
        model = rota.chosen or _most_wanted(tx, rota) or rota.standby(replicas.crews(tx, rota.worker_id))
        _report(tx, rota, model, "loading")
    return model


def _most_wanted(db: Transaction, rota: Rota) -> str | None:
    return next(iter(rota.wanted(replicas.needs(db, rota.seats, rota.worker_id))), None)


def _report(db: Transaction, rota: Rota, model: str, state: str, error: str | None = None) -> None:
    where = {"host": socket.gethostname(), "pid": rota.pid}
    what = {"model": model, "models": rota.seats, "next_model": None, "state": state, "error": error}
    fleet.report(db, rota.worker_id, rota.lease_seconds, **where, **what)


def _serve(services: Services, rota: Rota, model: str, tell: Callable[[Rota], None]) -> None:
    record = rota.records[model]
    rota.chosen, rota.loading = None, model
    tell(rota)
    if not record.is_cold:
        with suppress(ImportError, AttributeError):  # It has no such step, or the load will say what is missing.
            engine_class(services.settings.models[model]).get_ready(as_engines_process)
    worker = Worker(services, model, record.shortcut_deaths, (rota.worker_id, rota.pid))
    worker.heartbeat.goes_on, worker.heartbeat.seats = True, rota.seats

    def remember() -> None:
        rota.loading, rota.seats = None, worker.heartbeat.seats
        record.ended_at, record.shortcut_deaths = time.monotonic(), worker.session.shortcut_deaths
        if loaded := worker.session.loaded:
            record.failures = 0
            rota.settled |= loaded.settled
        tell(rota)

    umpire = Umpire(services.db, rota, worker, model, services.settings.turn_seconds)
    in_background("umpire", umpire.run)
    ending = worker.run(on_loaded=remember)
    remember()
    record.stretch = 2 * record.stretch if umpire.was_cut else 1
    if ending is Ending.LOAD_FAILED:
        rota.note_failure(model)
    # Only idleness drains a session when no other model has been chosen.
    if ending is Ending.DRAINED and not (rota.chosen or wait_out(lambda: _most_wanted(services.db, rota))):
        rota.exit_code = 0
        briefly(lambda: worker.heartbeat.announce("stopped"), _LAST_WORDS_SECONDS)
