"""A private service, which lasts no longer than its caller: `Client.local` or `headrace run`.

Once the api answers, this process prints one line of JSON with its address and the paths of these files:

- `faults`, where it says what is failing.
- `log`, where it writes everything else from then on.
- `fetched`, where the caller lists the jobs whose results it has.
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
from headrace.base.settings import Settings
from headrace.local.home import write_private
from headrace.local.stack.faults import load_failures, service_fault
from headrace.local.stack.folders import private_folder
from headrace.local.stack.isolation import isolated_stack
from headrace.local.stack.stack import Stack
from headrace.storage.postgres.database import Database
from headrace.workers.lifetime import adopt_orphans, kill_children

_POLL_SECONDS = 0.25

_JOBS_TO_KEEP = """
    SELECT id FROM jobs job
    -- It has answers, or will have.
    WHERE (status IN ('validating', 'in_progress', 'finalizing', 'completed')
            OR completed > 0 OR EXISTS (SELECT FROM shards WHERE job_id = job.id AND completed > 0))
        -- The caller lacks them, or may want to go on from the limit that stopped the job.
        AND (status = 'expired' OR id <> ALL(:fetched))
        -- They are neither in the caller's own bucket, nor in the results of a retry.
        AND NOT (status = 'completed' AND output_prefix IS NOT NULL)
        AND NOT EXISTS (SELECT FROM jobs WHERE parent_id = job.id AND outcomes_key IS NOT NULL)"""


def serve(settings: Settings, caller_pid: int, named_folder: Path | None, tell: Callable[[str], None]) -> None:
    """Runs until SIGTERM, which must raise KeyboardInterrupt. Deleting a `named_folder` is left to the caller."""
    _stop_with(caller_pid)
    adopt_orphans()
    with private_folder(settings, caller_pid, named_folder) as folder:
        faults, fetched = folder.path / "faults.json", folder.path / "fetched"
        log = folder.data / "logs/supervisor.log"
        faults.unlink(missing_ok=True)
        try:
            with (
                isolated_stack(settings, folder.data, tell) as stack,
                closing(Database(stack.env["HEADRACE_DATABASE_URL"], 1)) as db,
            ):
                folder.is_kept = True
                try:
                    paths = {"checkpoints": folder.path / "calls", "faults": faults, "fetched": fetched, "log": log}
                    _announce({"url": stack.url, "api_key": stack.api_key, **paths}, log)
                    _supervise(stack, db, faults, tell)
                finally:
                    with suppress(Unavailable):
                        folder.is_kept = bool(jobs_to_keep(db, fetched.read_text().split() if fetched.exists() else []))
        finally:
            kill_children()


def jobs_to_keep(db: Database, fetched: list[str]) -> list[str]:
    """The jobs whose work would be lost with the data folder."""
    return db.fetch(str, _JOBS_TO_KEEP, fetched=fetched)


def _stop_with(caller_pid: int) -> None:
    """The kernel's signal would come when the caller's thread ends, and a pipe would stay open in its forks."""

    def watch() -> None:
        while os.getppid() == caller_pid:
            time.sleep(_POLL_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, name="follow-caller", daemon=True).start()


def _announce(details: dict[str, str | Path], log: Path) -> None:
    """The caller stops reading the pipe at this line, and a full pipe would block, so later output goes to the log."""
    with log.open("wb") as file:
        print(json.dumps(details, default=str), flush=True)
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())


def _supervise(stack: Stack, db: Database, faults: Path, tell: Callable[[str], None]) -> None:
    written = None
    models: dict[str, str] = {}
    while True:
        with suppress(Unavailable):  # Postgres is being started again.
            models = load_failures(stack, db)
        found = {"service": service_fault(stack), "models": models}
        if found != written:
            write_private(faults, json.dumps(found))
            written = found
        stack.supervise(tell)
        time.sleep(_POLL_SECONDS)
