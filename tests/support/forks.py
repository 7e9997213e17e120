"""Starts a role as a fork of a process that has imported its libraries, which are most of a start's time.

The role still imports Headrace afresh, and runs its own command line.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
from multiprocessing import forkserver, resource_tracker
from multiprocessing.context import ForkServerProcess

from headrace.workers.lifetime import die_with_parent

# None of these may read, as it is imported, a variable that a test sets.
_LIBRARIES = [
    "PIL.Image",
    "boto3.s3.inject",
    "celery.apps.worker",
    "celery.worker.consumer",
    "fastapi",
    "jinja2.sandbox",
    "kombu.transport.redis",
    "prometheus_client",
    "psutil",
    "psycopg",
    "pyarrow.parquet",
    "pydantic_settings",
    "sqlalchemy.dialects.postgresql",
    "typer",
    "uvicorn",
    "uvloop",
]


class Fork(ForkServerProcess):
    """Runs `python -P -m MODULE ...`, and has what tests use of a `Popen`."""

    def __init__(self, command, env, log):
        multiprocessing.set_forkserver_preload(_LIBRARIES)
        log.touch()
        super().__init__(target=_become, args=[command, env, log])
        self.start()

    def poll(self):
        return self.exitcode

    def send_signal(self, number):
        if self.is_alive():
            os.kill(self.pid, number)

    def wait(self, seconds=None):
        self.join(seconds)
        if self.is_alive():
            raise subprocess.TimeoutExpired(self.name, seconds)
        return self.exitcode


def _become(command, env, log):
    # The server ends when no process holds this, and so with the tests.
    os.close(forkserver._forkserver._forkserver_alive_fd)
    die_with_parent(os.getppid())
    # A role starts a tracker of its own, as it does for users.
    resource_tracker._resource_tracker._fd = None
    os.setsid()
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    restart = os.execve
    # `headrace worker` hands over to another module, which would lose the imports. A restart is meant to lose them.
    os.execve = lambda path, new, env: restart(path, new, env) if new == sys.orig_argv else _run(new, env)
    _run(command, env)


def _run(command, env):
    os.environ.clear()
    os.environ.update(env)
    sys.orig_argv, sys.argv = command, command[command.index("-m") + 1 :]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    sys.exit()
