"""Starts a private service in a process of its own, so that the caller's process loads none of the server.

`headrace.local.stack.private` is the other side, and says how the two talk.
"""

import os
import subprocess
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec

from headrace.client.errors import Misconfigured, Unavailable

# The service gets vLLM's options in its environment, since one may be a token and any user can read a command line.
VLLM_VARIABLE = "HEADRACE_PRIVATE_VLLM"
_STOP_SECONDS = 60
# The command's exit code for something that it needs and cannot reach.
_EXIT_UNAVAILABLE = 5


class ServiceFailing(Unavailable):
    """One of a private service's processes keeps ending."""

    def __init__(self, fault: str) -> None:
        super().__init__(f"The private service is failing: {fault}")
        self.fault = fault


class _Serving(msgspec.Struct):
    url: str
    api_key: str
    checkpoints: str
    faults: str
    fetched: str
    log: str


class _Faults(msgspec.Struct):
    service: str | None
    models: dict[str, str]


class PrivateService:
    """The service stops at `stop`, when this object is collected, or when this process ends in any way.

    With `folder`, its data is there and the caller deletes it. Without, the service chooses a folder by the models.
    `show_start` prints what the service says as it starts, and `check` passes what it says later to `tell`.
    With `in_turns`, the models take turns on all the devices, even if they would fit side by side.
    """

    def __init__(
        self,
        models: Sequence[str],
        *,
        show_start: bool,
        folder: Path | None = None,
        variables: Mapping[str, str] | None = None,
        tell: Callable[[str], None] | None = None,
        in_turns: bool = False,
    ) -> None:
        options = [f"--folder={folder}"] if folder else []
        options += ["--in-turns"] if in_turns else []
        self.models = models
        self._tell = tell
        # In its own session, the service is out of reach of Ctrl-C and of a notebook's interrupt.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "headrace.cli.main", "tethered", *options, "--", str(os.getpid()), *models],
            env={**os.environ, **(variables or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self.stop = weakref.finalize(self, _stop, self._process, os.getpid())
        try:
            self._serving = self._wait_until_serving(show_start)
        except BaseException:
            self.stop()
            raise
        self.url, self.api_key = self._serving.url, self._serving.api_key
        self.checkpoints = Path(self._serving.checkpoints)
        self._log_position = 0

    def _wait_until_serving(self, show_start: bool) -> _Serving:
        unshown = ""
        for line in self._process.stdout or ():
            if line.startswith('{"url":'):
                return msgspec.json.decode(line, type=_Serving)
            # An error's lines are raised, and not printed.
            if show_start and not unshown and "Error: " not in line:
                print(line, end="", file=sys.stderr, flush=True)
            else:
                unshown += line
        code = self._process.wait()
        cause = unshown.strip().removeprefix("Error: ") or f"Its process ended with the code {code}."
        raise Unavailable(cause) if code == _EXIT_UNAVAILABLE else Misconfigured(cause)

    def check(self) -> None:
        """Raise if waiting for the service is of no use."""
        if self._process.poll() is not None:
            raise Unavailable("The private service has stopped. Start it again, and its jobs resume.")
        self.tell_news()
        if fault := self._faults().service:
            raise ServiceFailing(fault)

    def tell_news(self) -> None:
        if self._tell:
            with Path(self._serving.log).open("rb") as log:
                log.seek(self._log_position)
                for line in log:
                    self._tell(line.decode(errors="replace").rstrip())
                self._log_position = log.tell()

    def load_failure(self, model: str | None) -> str | None:
        return self._faults().models.get(model or "")

    def mark_fetched(self, job_id: str) -> None:
        """Tell the service that the caller has a job's results, so that the job need not keep the folder."""
        with Path(self._serving.fetched).open("a") as file:
            file.write(f"\n{job_id}")

    def _faults(self) -> _Faults:
        try:
            return msgspec.json.decode(Path(self._serving.faults).read_bytes(), type=_Faults)
        except FileNotFoundError:
            return _Faults(None, {})


def _stop(process: subprocess.Popen[str], owner: int) -> None:
    if os.getpid() != owner:  # A fork has a copy of the finalizer.
        return
    process.terminate()
    try:
        process.communicate(timeout=_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()  # Its children die with it.
        process.wait()
