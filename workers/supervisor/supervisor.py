"""The process that outlasts a worker's engines. It forks a process for each turn, which is one engine's whole life.

Only the end of a process is sure to free an engine's threads and device memory, so a restart is a new turn too.
The supervisor has no thread, connection or device, since a fork would copy them.
"""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from headrace.base.errors import HeadraceError
from headrace.base.settings import Settings
from headrace.workers import lifetime
from headrace.workers.engines import tuning
from headrace.workers.supervisor.schedule import Schedule
from headrace.workers.supervisor.turn import Turn, on_stop_signal, warm_up

_SOCKETS = "VLLM_RPC_BASE_PATH"
_POLL_SECONDS = 0.1
# A GPU's process may take some seconds to give its memory back.
_RELEASE_SECONDS = 60
# A fault that kills every turn at once must not keep a core busy.
_SHORTEST_CRASH_SECONDS = 1

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, settings: Settings, bases: Sequence[str]) -> None:
        self._settings = settings
        self._models = [settings.models[base] for base in bases]
        self._schedule = Schedule(settings, bases)
        self._sockets_folder = os.environ.get(_SOCKETS)
        self._stopping = False

    def run(self) -> int:
        """Returns the worker's exit code."""
        self._set_environment()
        # An only model's engine is imported in its turn, so that /v1/workers shows it as loading meanwhile.
        if self._schedule.takes_turns:
            for model in {model.engine: model for model in self._models}.values():
                warm_up(model)
        # A collection would write to every page that the turns share.
        gc.freeze()
        lifetime.adopt_orphans()
        on_stop_signal(self._stop)
        while not self._stopping and self._schedule.exit_code is None:
            self._run_turn()
        return self._schedule.exit_code or 0

    def _stop(self) -> None:
        self._stopping = True

    def _set_environment(self) -> None:
        local = [model for model in self._models if model.engine != "openai"]
        if local and find_spec("vllm") and tuning.set_before_imports(local):
            os.execv(sys.executable, sys.orig_argv)  # A memory allocator can be preloaded only as a program starts.

    def _run_turn(self) -> None:
        began_at = time.monotonic()
        receiver, sender = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=self._in_child, args=[sender, os.getpid()])
        # vLLM leaves its sockets behind. Their paths must be short.
        with receiver, sender, tempfile.TemporaryDirectory(prefix="", dir=self._sockets_folder) as sockets:
            os.environ[_SOCKETS] = sockets
            child.start()
            while child.is_alive() or receiver.poll():
                if receiver.poll(_POLL_SECONDS):
                    self._schedule = receiver.recv()
                if self._stopping:
                    child.terminate()
        lifetime.kill_children(_RELEASE_SECONDS)
        _remove_openmp_files()
        if child.exitcode and not self._stopping:
            self._note_crash(child.exitcode)
            time.sleep(max(began_at + _SHORTEST_CRASH_SECONDS - time.monotonic(), 0))
        child.close()

    def _in_child(self, sender: Connection, supervisor_pid: int) -> None:
        lifetime.die_with_parent(supervisor_pid)
        on_stop_signal(lambda: os._exit(0))
        try:
            Turn(self._settings, self._schedule, sender.send).run()
        except HeadraceError as error:
            print(error.message, file=sys.stderr, flush=True)
            self._schedule.exit_code = 1
        except Exception:
            log.exception("Unexpected error.")
            os._exit(1)
        sender.send(self._schedule)
        os._exit(0)  # Celery's threads and the engine's would hold up a normal exit.

    def _note_crash(self, code: int) -> None:
        schedule = self._schedule
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
        log.error("A turn's process %s.", how, extra={"worker": schedule.worker.id})
        if schedule.is_loading:
            schedule.is_loading = False
            schedule.worker.unload(f"The process that was loading it {how}. Memory may have run out.")
            schedule.note_failed_load()
        elif code > 0 and not schedule.takes_turns:
            # The error would come again, and no other model needs this worker.
            schedule.exit_code = code


def _remove_openmp_files() -> None:
    """A process that does not exit in order leaves such a file, and a container has room for only some thousands."""
    for file in Path("/dev/shm").glob(f"__KMP_REGISTERED_LIB_*_{os.getuid()}"):
        *_, pid, _ = file.name.split("_")
        if not psutil.pid_exists(int(pid)):
            file.unlink(missing_ok=True)
