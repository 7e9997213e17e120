"""A process that imports Headrace and its libraries once, and then forks for each command. `forks.py` is its client.

Its stdin is a socket. A request is JSON, with four file descriptors: the command's three standard streams, and a pipe
on which the server writes the fork's pid and later its exit code.
"""

import atexit
import gc
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec

from headrace.workers.lifetime import die_with_parent

# Headrace imports these only when it first needs them.
_LIBRARIES = (
    "boto3.s3.inject",
    "celery.apps.worker",
    "celery.concurrency.thread",
    "celery.worker.consumer",
    "kombu.transport.redis",
    "psycopg",
    "sqlalchemy.dialects.postgresql",
)
_PACKAGES = ("headrace.api", "headrace.cli", "headrace.workers.coordinator", "headrace.workers.supervisor")
_REQUEST_BYTES = 2**17


def import_roles():
    for library in _LIBRARIES:
        import_module(library)
    for package in _PACKAGES:
        for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
            # A module that runs as a program must not be imported first.
            if not module.name.endswith(".main"):
                import_module(module.name)


def import_vllm():
    """As a worker does before it forks an engine, so that torch is imported with the same variables."""
    from headrace.base.settings import ModelSettings
    from headrace.workers.engines import tuning

    if tuning.set_before_imports([ModelSettings(source="any")]):
        os.execv(sys.executable, sys.orig_argv)
    import_module("headrace.workers.engines.vllm.engine")
    # The CPU worker's module is left out, since it replaces functions of vLLM's that the tests of prefixes examine.
    for module in import_module("headrace.workers.engines.vllm.compat").CORE_MODULES:
        import_module(module)
    # vLLM names its processes with this, which can find the title's memory only before the environment is replaced.
    import_module("setproctitle").getproctitle()


def serve():
    requests = socket.socket(fileno=0)
    signals, wakeup = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wakeup)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    report_pipes = {}
    while True:
        ready, _, _ = select.select([requests, signals], [], [])
        if signals in ready:
            os.read(signals, 1024)
            _report_exits(report_pipes)
            continue
        request, descriptors, *_ = socket.recv_fds(requests, _REQUEST_BYTES, 4)
        if not request:
            os._exit(0)
        *streams, reports = descriptors
        server, pid = os.getpid(), os.fork()
        if pid == 0:
            die_with_parent(server)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            requests.detach()
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
            for descriptor in [signals, wakeup, *descriptors, *report_pipes.values()]:
                os.close(descriptor)
            _become(**json.loads(request))
        for stream in streams:
            os.close(stream)
        report_pipes[pid] = reports
        _report(reports, pid)


def _report_exits(report_pipes):
    for pid in list(report_pipes):
        has_ended, status = os.waitpid(pid, os.WNOHANG)
        if has_ended:
            _report(report_pipes[pid], os.waitstatus_to_exitcode(status))
            os.close(report_pipes.pop(pid))


def _report(reports, number):
    with suppress(BrokenPipeError):
        os.write(reports, b"%d\n" % number)


def _become(command, added, removed, cwd):
    """Runs the command and exits as Python would, but without the slow freeing of every module."""
    code = 0
    try:
        os.setsid()
        os.chdir(cwd)
        _follow_exec()
        _run(command, {name: value for name, value in os.environ.items() if name not in removed} | added)
    except SystemExit as stop:
        code = stop.code or 0
    except BaseException:
        code = traceback.format_exc()
    try:
        if not isinstance(code, int):
            print(code, file=sys.stderr)
            code = 1
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
    finally:
        os._exit(code)


def _follow_exec():
    """`headrace worker` executes another module, which would lose the imports. A restart is meant to lose them."""
    execve = os.execve

    def follow(path, command, env):
        if path != sys.executable or command == sys.orig_argv:
            execve(path, command, env)
        _run(command, env)

    os.execve = follow


def _run(command, env):
    os.environ.clear()
    os.environ.update(env)
    if command[2] == "-c":
        exec(command[3], {"__name__": "__main__"})
        sys.exit()
    sys.orig_argv, sys.argv = command, command[3:]
    if sys.argv[0] == "tests.support.sabotage":
        # A trap must be set before other modules import the function by its name.
        for name in [name for name in sys.modules if name.startswith("headrace.")]:
            del sys.modules[name]
        del sys.modules["headrace"]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    sys.exit()


if __name__ == "__main__":
    gc.disable()
    if find_spec("vllm"):
        import_vllm()
    import_roles()
    # A collection would write to every page that the forks share.
    gc.freeze()
    gc.enable()
    serve()
