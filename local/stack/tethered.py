"""A private service that lasts no longer than the process that started it: the far side of `Client.local`.

It prints one line of JSON once it answers. After that it speaks only through `faults.json` in its folder.
"""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from headrace.base.errors import Unavailable
from headrace.base.ids import new_id
from headrace.base.settings import Settings
from headrace.local.home import write_private
from headrace.local.stack.apart import running_apart
from headrace.local.stack.faults import fault_of_service, faults_of_models
from headrace.local.stack.private import private_folder
from headrace.local.stack.stack import Stack
from headrace.storage.postgres.database import Database
from headrace.workers.lifetime import adopt_orphans, kill_children

_LOOK_SECONDS = 0.25


def serve(settings: Settings, caller: int, tell: Callable[[str], None]) -> None:
    """Runs until SIGTERM, which must raise KeyboardInterrupt."""
    _stop_with(caller)
    adopt_orphans()
    began = new_id("worker_")
    with private_folder(settings, caller) as folder:
        calls, faults = folder.path / "calls", folder.path / "faults.json"
        faults.unlink(missing_ok=True)
        try:
            with (
                running_apart(settings, folder.path / "data", tell) as stack,
                closing(Database(stack.env["HEADRACE_DATABASE_URL"], 1)) as db,
            ):
                try:
                    _announce({"url": stack.url, "api_key": stack.api_key, "calls": str(calls), "faults": str(faults)})
                    _log_to(folder.path / "data/logs/supervisor.log")
                    _supervise(stack, db, began, faults, tell)
                finally:
                    # A call that was interrupted has yet to fetch its results, even if its job has ended.
                    folder.has_unfinished_work = any(calls.glob("*")) or _has_unfinished_job(db)
        finally:
            kill_children()


def _stop_with(caller: int) -> None:
    """The kernel's signal would come when the caller's thread ends, and a pipe would stay open in its forks."""

    def watch() -> None:
        while os.getppid() == caller:
            time.sleep(_LOOK_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, name="follow-caller", daemon=True).start()


def _announce(details: dict[str, str]) -> None:
    print(json.dumps({"serving": details}), flush=True)


def _log_to(path: Path) -> None:
    """Nobody reads the pipe from here on, and a full one would block."""
    with path.open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())


def _supervise(stack: Stack, db: Database, began: str, faults: Path, tell: Callable[[str], None]) -> None:
    told = None
    models: dict[str, str] = {}
    while True:
        stack.supervise(tell)
        with suppress(Unavailable):  # Postgres is being started again.
            models = faults_of_models(stack, db, began)
        found = {"service": fault_of_service(stack), "models": models}
        if found != told:
            write_private(faults, json.dumps(found))
            told = found
        time.sleep(_LOOK_SECONDS)


def _has_unfinished_job(db: Database) -> bool:
    try:
        return bool(db.number("SELECT count(*) FROM jobs WHERE ended_at IS NULL AND cancelling_at IS NULL"))
    except Unavailable:
        return True
