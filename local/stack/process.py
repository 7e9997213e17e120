"""A child process that cannot outlive this one."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from headrace.base.errors import Unavailable
from headrace.workers.lifetime import die_with_parent

_STOP_SECONDS = 15
_LOG_BYTES = 50 * 2**20
# A child dies with the thread that started it, so a thread that lasts as long as this process starts every child.
_STARTER = ThreadPoolExecutor(1, "starter")
_CLAIMS: list[socket.socket] = []


class NotReady(Unavailable):
    """A process ended, or took too long, before it was ready."""


def free_port(preferred: int = 0, host: str = "127.0.0.1") -> int:
    """A port that Linux gives to no other program while this process lives, so that a server can come back to it."""
    claim = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    # The claim never listens, so a server that sets this option too can bind beside it.
    claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        claim.bind((host, preferred))
    except OSError:
        claim.bind((host, 0))
    _CLAIMS.append(claim)
    return int(claim.getsockname()[1])


class PopenOptions(TypedDict, total=False):
    cwd: Path
    user: int
    group: int
    extra_groups: list[int]


@dataclass
class Process:
    name: str
    command: Sequence[str | Path]
    log: Path
    env: dict[str, str] = field(default_factory=dict)
    cores: Sequence[int] = ()
    stop_signal: int = signal.SIGTERM
    orphan_signal: int = signal.SIGKILL
    popen: PopenOptions = field(default_factory=PopenOptions)
    child: subprocess.Popen[bytes] | None = None
    started_at: float = 0

    def start(self) -> None:
        _STARTER.submit(self._start).result()

    def _start(self) -> None:
        parent = os.getpid()

        def prepare() -> None:
            die_with_parent(parent, self.orphan_signal)
            if self.cores:
                os.sched_setaffinity(0, self.cores)

        if self.log.exists() and self.log.stat().st_size > _LOG_BYTES:
            self.log.replace(self.log.with_suffix(".old"))
        with self.log.open("ab") as log:
            # The child has its own session, so Ctrl-C reaches only the parent, which stops everything in order.
            self.child = subprocess.Popen(
                self.command,
                env={**os.environ, **self.env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=prepare,
                **self.popen,
            )
        self.started_at = time.monotonic()

    @property
    def running(self) -> bool:
        return self.child is not None and self.child.poll() is None

    def send(self, number: int) -> None:
        if self.child:
            self.child.send_signal(number)

    def wait_until(self, ready: Callable[[], bool], seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            if not self.running or time.monotonic() > deadline:
                self.stop()
                raise NotReady(f"{self.name} did not start. The end of {self.log}:\n{self.last_words()}")
            time.sleep(0.05)

    def last_words(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-8:])

    def errors(self) -> str:
        """The log's last few different lines that name an error."""
        lines = [line[:500] for line in self.log.read_text(errors="replace").splitlines() if "Error: " in line]
        return "\n".join(list(dict.fromkeys(lines))[-4:])

    def stop(self) -> None:
        stop_all([self])


def stop_all(processes: Sequence[Process]) -> None:
    for process in processes:
        process.send(process.stop_signal)
    deadline = time.monotonic() + _STOP_SECONDS
    for child in (process.child for process in processes if process.child):
        try:
            child.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
