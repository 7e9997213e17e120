"""The process that outlasts the turns. It imports the engines once, and forks each turn with those imports warm.

It has no thread, connection or device, since a fork would copy them.
"""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from headrace.base.errors import HeadraceError
from headrace.base.settings import Settings
from headrace.workers import lifetime
from headrace.workers.engines import tuning
from headrace.workers.engines.protocol import engine_class
from headrace.workers.inference.child_errors import describe
from headrace.workers.inference.worker import STOP_SIGNALS
from headrace.workers.supervisor.schedule import Rota
from headrace.workers.supervisor.turn import take_turn

_SOCKETS = "VLLM_RPC_BASE_PATH"
_WATCH_SECONDS = 0.1
# A GPU's process may take some seconds to give its memory back.
_RELEASE_SECONDS = 60

log = logging.getLogger(__name__)


class Keeper:
    def __init__(self, settings: Settings, bases: list[str]) -> None:
        self._settings = settings
        self._rota = Rota.of(settings, bases)
        self._stopping = False

    def run(self) -> int:
        """The worker's exit code."""
        self._warm_up()
        self._sockets_under = os.environ.get(_SOCKETS)
        lifetime.adopt_orphans()
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        while not self._stopping and self._rota.exit_code is None:
            self._keep_turn()
        return self._rota.exit_code or 0

    def _warm_up(self) -> None:
        models = [self._settings.models[base] for base in self._rota.records]
        if find_spec("vllm") and tuning.set_before_imports(models):
            os.execv(sys.executable, sys.orig_argv)
        for model in {model.engine: model for model in models}.values():
            try:
                getattr(engine_class(model), "warm_up", bool)()
            except Exception as error:
                log.warning("The engine %s could not be warmed up. %s", model.engine, describe(error))
        # A collection would write to every page that the turns share.
        gc.freeze()

    def _keep_turn(self) -> None:
        hearing, telling = multiprocessing.Pipe(duplex=False)
        turn = multiprocessing.get_context("fork").Process(target=self._in_turn, args=[telling, os.getpid()])
        # vLLM leaves its sockets behind. Their paths must be short.
        with hearing, telling, tempfile.TemporaryDirectory(prefix="", dir=self._sockets_under) as sockets:
            os.environ[_SOCKETS] = sockets
            turn.start()
            while turn.is_alive() or hearing.poll():
                if hearing.poll(_WATCH_SECONDS):
                    self._rota = hearing.recv()
                if self._stopping:
                    turn.terminate()
        lifetime.kill_children(_RELEASE_SECONDS)
        _remove_openmps_marks()
        if turn.exitcode and not self._stopping:
            self._note_death(turn.exitcode)
        turn.close()

    def _in_turn(self, telling: Connection, keeper: int) -> None:
        lifetime.die_with_parent(keeper)
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        code = 1
        try:
            take_turn(self._settings, self._rota, telling.send)
            code = 0
        except HeadraceError as error:
            print(error.message, file=sys.stderr, flush=True)
            self._rota.exit_code = 1
            telling.send(self._rota)
        except Exception:
            log.exception("Unexpected error.")
        # Celery's threads and the engine's would hold up a normal exit.
        os._exit(code)

    def _note_death(self, code: int) -> None:
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
        log.error("A turn's process %s.", how, extra={"worker": self._rota.worker_id})
        if base := self._rota.loading:
            self._rota.loading = None
            self._rota.note_failure(base, f"The process that was loading it {how}. Memory may have run out.")
        time.sleep(1)  # A fault that ends every turn at once must not keep a core busy.


def _remove_openmps_marks() -> None:
    """A process that does not exit in order leaves one, and a container has room for only some thousands."""
    for mark in Path("/dev/shm").glob(f"__KMP_REGISTERED_LIB_*_{os.getuid()}"):
        if not psutil.pid_exists(int(mark.name.split("_")[-2])):
            mark.unlink(missing_ok=True)
