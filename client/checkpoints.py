"""How far each unfinished call has come, on disk, so that the same call made again goes on from there."""

import fcntl
import hashlib
import json
import os
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

import msgspec

from headrace.client.job import ID_PREFIXES

_KEPT_SECONDS = 30 * 86400


class CallState(msgspec.Struct):
    # The job's idempotency key, for a call that is interrupted before it hears the job's id.
    key: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)
    # The uploads that the call has yet to delete: its input, and its examples.
    file_id: str | None = None
    examples_file_id: str | None = None
    job_id: str | None = None
    # Whether the job was stopped for its limits, so that the next call is to retry it.
    stopped: bool = False


class Checkpoint:
    """A file whose last whole line is a call's state."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.state = _last_state(path)

    def save(self) -> None:
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        # The line is appended, so that a write that is cut short leaves the state before it.
        with self.path.open("ab") as file:
            file.write(b"\n" + msgspec.json.encode(self.state))
            file.flush()
            os.fsync(file.fileno())

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)


def _last_state(path: Path) -> CallState:
    lines = path.read_text(errors="replace").splitlines() if path.exists() else []
    for line in reversed(lines):
        if line.startswith(ID_PREFIXES):  # Releases of `headrace run` have stored the job's id alone.
            return CallState(job_id=line)
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(line, type=CallState)
    return CallState()


@contextmanager
def claim_checkpoint(folder: Path, identities: Sequence[object]) -> Iterator[Checkpoint]:
    """The checkpoint of an interrupted call with any of these identities, or else a new one with the first.

    A call that is under way holds a lock on its checkpoint, and is left alone.
    """
    folder.mkdir(0o700, parents=True, exist_ok=True)
    names = [hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32] for identity in identities]
    path, file = _lock_first_free(folder, names)
    with file:
        try:
            yield Checkpoint(path)
        finally:
            os.utime(file.fileno())
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing alone would leave the file locked in a fork.


def _lock_first_free(folder: Path, names: list[str]) -> tuple[Path, IO[str]]:
    while True:
        existing = [path for name in names for path in sorted(folder.glob(f"{name}-*"))]
        for path in [*existing, folder / f"{names[0]}-{uuid.uuid4().hex}"]:
            if file := _try_lock(path):
                return path, file


def _try_lock(path: Path) -> IO[str] | None:
    file = path.open("a")
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(file.fileno()).st_nlink:  # The file's call may have just returned, and deleted it.
            return file
    file.close()
    return None


@contextmanager
def claim_user_checkpoint(identity: object) -> Iterator[Checkpoint]:
    """As `claim_checkpoint`, in the user's own folder, where a checkpoint expires."""
    folder = _user_folder()
    with claim_checkpoint(folder, [identity]) as checkpoint:
        _delete_expired(folder)
        yield checkpoint


def _user_folder() -> Path:
    with suppress(OSError, RuntimeError):
        folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "headrace/calls")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    # A container may have no home to write to. Its calls still resume within the process.
    return Path(_folder_of_this_process().name)


@cache
def _folder_of_this_process() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="headrace-calls-")


def _delete_expired(folder: Path) -> None:
    for path in folder.iterdir():
        with suppress(OSError):
            has_expired = time.time() - path.stat().st_mtime > _KEPT_SECONDS
            file = _try_lock(path) if has_expired else None
            if file:
                with file:
                    path.unlink()
