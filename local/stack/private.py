"""The data folders of services that belong to one Python process each. A folder outlasts only unfinished work."""

import fcntl
import hashlib
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import psutil

from headrace.base.errors import Misconfigured
from headrace.base.settings import Settings
from headrace.local.home import home, write_private
from headrace.local.stack.stack import locked

# Longer than a stack takes to stop.
_HANDOVER_SECONDS = 60


@dataclass
class PrivateFolder:
    path: Path
    has_unfinished_work: bool


@contextmanager
def private_folder(settings: Settings, caller: int) -> Iterator[PrivateFolder]:
    """A folder that an earlier service of these models has left, or else a new one. `caller` is a process's id."""
    with ExitStack() as held:
        path = _claim(_name(settings), caller, held)
        folder = PrivateFolder(path, has_unfinished_work=(path / "data").exists())
        try:
            yield folder
        finally:
            with _choosing():
                if not folder.has_unfinished_work:
                    shutil.rmtree(path, ignore_errors=True)
                held.close()


def is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _root() -> Path:
    return home() / "private"


def _name(settings: Settings) -> str:
    """It leaves out the engine's options, so that mending one of them loses no job."""
    weights = {name: model.adapter or model.source for name, model in settings.models.items()}
    return hashlib.sha256(json.dumps(weights, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def _choosing() -> Iterator[None]:
    """One process at a time takes a folder or removes one."""
    _root().mkdir(parents=True, exist_ok=True)
    with _root().with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _claim(name: str, caller: int, held: ExitStack) -> Path:
    process = psutil.Process(caller)
    command = [process.cwd(), *process.cmdline()]
    deadline = time.monotonic() + _HANDOVER_SECONDS
    while True:
        with _choosing():
            path = _lock_one(name, command, held, patient=time.monotonic() < deadline)
            if path:
                write_private(path / "caller.json", json.dumps({"pid": caller, "command": command}))
                return path
        time.sleep(0.1)


def _lock_one(name: str, command: list[str], held: ExitStack, *, patient: bool) -> Path | None:
    """None where a folder is worth waiting for: its caller was killed, and its service is still stopping."""
    callers = {path: _caller(path) for path in sorted(_root().glob(f"{name}-*"))}
    # Where several scripts were interrupted, each gets its own folder back.
    for path in sorted(callers, key=lambda path: callers[path][1] != command):
        with suppress(Misconfigured):
            held.enter_context(locked(path))
            return path
        pid, _ = callers[path]
        if patient and pid and not is_running(pid):
            return None
    unused = next(path for number in count(1) if (path := _root() / f"{name}-{number}") not in callers)
    held.enter_context(locked(unused))
    return unused


def _caller(path: Path) -> tuple[int | None, list[str]]:
    """The id and the command of the process that last had a folder."""
    try:
        caller = json.loads((path / "caller.json").read_text())
    except OSError:
        return None, []
    return caller["pid"], caller["command"]
