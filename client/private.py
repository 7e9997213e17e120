"""A private service, in a process of its own, so that the caller's loads none of the server."""

import json
import os
import subprocess
import sys
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headrace.base.errors import Misconfigured, Unavailable
from headrace.client.progress import is_watched

_STOP_SECONDS = 60
_SERVING = '{"serving":'
# The command's exit code for something that it needs and cannot reach.
_UNAVAILABLE = 5


class PrivateService:
    """It stops at `stop`, when it is collected, or at exit. If this process is killed, it sees that itself."""

    def __init__(self, models: Sequence[str]) -> None:
        command = [sys.executable, "-P", "-m", "headrace.cli.main", "tethered", "--", str(os.getpid()), *models]
        # In its own session, Ctrl-C and a notebook's interrupt do not reach it.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self.stop = weakref.finalize(self, _stop, self._process, os.getpid())
        try:
            details = self._wait_until_serving()
        except BaseException:
            self.stop()
            raise
        self.url = details["url"]
        self.api_key = details["api_key"]
        self.calls = Path(details["calls"])
        self._faults = Path(details["faults"])

    def _wait_until_serving(self) -> dict[str, str]:
        said = ""
        for line in self._process.stdout or ():
            if line.startswith(_SERVING):
                return dict(json.loads(line)["serving"])
            said += line
            # An error is raised instead.
            if is_watched() and "Error: " not in said:
                print(line, end="", file=sys.stderr, flush=True)
        code = self._process.wait()
        cause = said.strip().removeprefix("Error: ") or f"It ended with the code {code}."
        error = Unavailable if code == _UNAVAILABLE else Misconfigured
        raise error(f"The private service did not start. {cause}")

    def check(self) -> None:
        """Raise if waiting for the service is of no use."""
        if self._process.poll() is not None:
            raise Unavailable("The private service has stopped. Start another with Client.local: its jobs resume.")
        if fault := self._known_faults().get("service"):
            raise Unavailable(f"The private service is failing: {fault}")

    def load_failure(self, model: str | None) -> str | None:
        failures: dict[str | None, str] = self._known_faults().get("models", {})
        return failures.get(model)

    def _known_faults(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._faults.read_text()))
        except FileNotFoundError:
            return {}


def _stop(process: subprocess.Popen[str], owner: int) -> None:
    if os.getpid() != owner:  # A fork has a copy of the finalizer.
        return
    process.terminate()
    try:
        process.communicate(timeout=_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()  # Its children die with it.
        process.wait()
