"""How far each unfinished call of `run` has come, on disk, so that the same call made again goes on from there."""

import fcntl
import hashlib
import json
import os
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

# As long as a service keeps a job by default.
_KEPT_SECONDS = 30 * 86400


class Call:
    """`key` is the idempotency key of its job, for when it is interrupted before it hears the job's id."""

    def __init__(self, path: Path, file: IO[str]) -> None:
        self._path = path
        self._file = file
        saved = _last_entry(file)
        self.key: str = saved.get("key") or uuid.uuid4().hex
        self.file_id: str | None = saved.get("file_id")
        self.job_id: str | None = saved.get("job_id")

    def save(self) -> None:
        # Appended, so that a write that is cut short leaves the entry before it.
        entry = {"key": self.key, "file_id": self.file_id, "job_id": self.job_id}
        self._file.write(f"\n{json.dumps(entry)}")
        self._file.flush()

    def start_over(self) -> None:
        self.key = uuid.uuid4().hex
        self.file_id = self.job_id = None

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)


def default_folder() -> Path:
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


@contextmanager
def claimed_call(folder: Path, identity: Any) -> Iterator[Call]:
    """An interrupted call with this identity, or else a new one. One that is under way elsewhere is left alone."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
    path, file = _claim(folder, name)
    with file:
        call = Call(path, file)
        try:
            call.save()
            _remove_forgotten(folder)
            yield call
        finally:
            os.utime(file.fileno())
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing would leave it locked in a fork.


def _claim(folder: Path, name: str) -> tuple[Path, IO[str]]:
    while True:
        for path in [*sorted(folder.glob(f"{name}-*")), folder / f"{name}-{uuid.uuid4().hex}"]:
            if file := _locked(path):
                return path, file


def _locked(path: Path) -> IO[str] | None:
    file = path.open("a+")
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(file.fileno()).st_nlink:  # Its call may have just returned.
            return file
    file.close()
    return None


def _last_entry(file: IO[str]) -> dict[str, Any]:
    file.seek(0)
    for line in reversed(file.readlines()):
        with suppress(ValueError):
            return dict(json.loads(line))
    return {}


def _remove_forgotten(folder: Path) -> None:
    for path in folder.iterdir():
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _KEPT_SECONDS and (file := _locked(path)):
                with file:
                    path.unlink()
