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
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from headrace.base.errors import Unavailable
from headrace.base.settings import Settings
from headrace.local.home import write_private
from headrace.local.stack.folders import private_folder
from headrace.local.stack.stack import CONNECTION, Stack, running_stack
from headrace.workers.lifetime import adopt_orphans, follow_parent, kill_children

_POLL_SECONDS = 0.25
_OF_ANOTHER_SERVICE = (*CONNECTION, "s3_public_endpoint", "public_url", "alive_file", "retention_seconds")


def isolated_stack(
    settings: Settings, folder: Path, tell: Callable[[str], None], *, in_turns: bool = False
) -> AbstractContextManager[Stack]:
    """A stack with its own database, queue and store. The settings' S3 serves only the addresses that jobs give."""
    changes = {
        **dict.fromkeys(_OF_ANOTHER_SERVICE),
        "user_s3": settings.user_s3 or settings.own_s3(),
        # Whoever runs a private service is its operator, and may read whatever their own credentials can.
        "s3_prefixes": ["s3://"],
        "hf_prefixes": ["hf://datasets/"],
    }
    own = settings.model_copy(update=changes)
    return running_stack(own, folder, tell=tell, former_bucket=settings.s3_bucket, in_turns=in_turns)


def serve(
    settings: Settings,
    caller_pid: int,
    named_folder: Path | None,
    vllm: Mapping[str, object],
    tell: Callable[[str], None],
    *,
    in_turns: bool,
) -> None:
    """Runs until SIGTERM, which must raise KeyboardInterrupt. Deleting a `named_folder` is left to the caller.

    `vllm` has the options that the caller gave, which `settings` already has.
    """
    # The kernel's signal would come when the caller's thread ends, and a pipe would stay open in the caller's forks.
    follow_parent(caller_pid, signal.SIGTERM)
    adopt_orphans()
    with private_folder(settings, caller_pid, named_folder, vllm) as folder:
        faults, fetched = folder.path / "faults.json", folder.path / "fetched"
        log = folder.data / "logs/supervisor.log"
        faults.unlink(missing_ok=True)
        try:
            with isolated_stack(settings, folder.data, tell, in_turns=in_turns) as stack:
                folder.is_kept = True
                try:
                    paths = {"checkpoints": folder.path / "calls", "faults": faults, "fetched": fetched, "log": log}
                    _announce({"url": stack.url, "api_key": stack.api_key, **paths}, log)
                    _supervise(stack, faults, tell)
                finally:
                    with suppress(Unavailable):
                        folder.is_kept = _has_jobs_to_keep(stack, fetched)
                    for line in stack.monitor.poll(at_once=True):
                        tell(line)
        finally:
            kill_children()


def _has_jobs_to_keep(stack: Stack, fetched: Path) -> bool:
    from headrace.local.stack.stored import jobs_to_keep

    fetched_ids = fetched.read_text().split() if fetched.exists() else []
    return bool(jobs_to_keep(stack.database_url, fetched_ids))


def _announce(details: dict[str, str | Path], log: Path) -> None:
    """The caller stops reading the pipe at this line, and a full pipe would block, so later output goes to the log."""
    with log.open("wb") as file:
        print(json.dumps(details, default=str), flush=True)
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())


def _supervise(stack: Stack, faults: Path, tell: Callable[[str], None]) -> None:
    written = None
    while True:
        stack.supervise(tell)
        found = {"service": stack.crash_loop(), "models": stack.load_failures()}
        if found != written:
            write_private(faults, json.dumps(found))
            written = found
        time.sleep(_POLL_SECONDS)
