"""Runs `python -P -m MODULE ...` or `-c CODE` as a fork of a process that has done the imports, most of a start's time.

On the engine's Python, the imports include torch and vLLM. A test of what a command imports, or of its memory or its
speed, needs a cold start.
"""

import json
import os
import select
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from headrace.local.stack.process import Process

# Python or a library reads these as it starts, so each set of their values has its own server.
_READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG", "TZ", "HF_", "OMP_", "CUDA_", "TRITON_", "CXX")

_servers = {}
_starting = threading.Lock()


class _Server:
    """It ends when its socket closes, and so with the tests. Its forks end with it."""

    def __init__(self, python, env):
        self.env = env
        self.requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [python, "-P", Path(__file__).with_name("fork_server.py")]
            self.process = subprocess.Popen(command, env=env, stdin=theirs, start_new_session=True)


def _server_for(python, env):
    key = python, frozenset((name, value) for name, value in env.items() if name.startswith(_READ_AT_START))
    with _starting:
        if key not in _servers:
            _servers[key] = _Server(python, env)
        return _servers[key]


class Fork:
    """Has what tests use of a `Popen`. `stdout` and `stderr` are open files."""

    def __init__(self, command, env, stdout, stderr, cwd=None):
        self.args = list(map(str, command))
        self.returncode = None
        self._reading = threading.Lock()
        server = _server_for(self.args[0], env)
        request = {
            "command": self.args,
            "added": dict(env.items() - server.env.items()),
            "removed": list(server.env.keys() - env.keys()),
            "cwd": str(cwd or Path.cwd()),
        }
        ours, theirs = os.pipe()
        self._reports = os.fdopen(ours, "rb", buffering=0)
        with Path(os.devnull).open() as stdin, os.fdopen(theirs, "wb"):
            descriptors = [stdin.fileno(), stdout.fileno(), stderr.fileno(), theirs]
            socket.send_fds(server.requests, [json.dumps(request).encode()], descriptors)
        self.pid = self._next_report()

    def _next_report(self):
        line = self._reports.readline()
        assert line, "The fork server has ended. Its error is in the stderr of the test that started it."
        return int(line)

    def poll(self):
        with self._reading:
            if self.returncode is None and self._has_report(0):
                self.returncode = self._next_report()
        return self.returncode

    def _has_report(self, seconds):
        reports = select.poll()
        reports.register(self._reports, select.POLLIN)
        return bool(reports.poll(None if seconds is None else 1000 * seconds))

    def wait(self, timeout=None):
        if self.returncode is None and not self._has_report(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


class ForkedProcess(Process):
    def start(self):
        with self.log.open("ab") as log:
            self.child = Fork(self.command, os.environ | self.env, log, log, self.popen.get("cwd"))
        self.started_at = time.monotonic()


def run(command, env, cwd=None, timeout=240):
    """As `subprocess.run`, with the output captured as text."""
    with TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
        fork = Fork(command, env, stdout, stderr, cwd)
        try:
            fork.wait(timeout)
        finally:
            fork.send_signal(signal.SIGKILL)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(fork.args, fork.returncode, stdout.read(), stderr.read())
