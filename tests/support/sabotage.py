"""Runs a role with one function booby-trapped: `sabotage.py MODULE:FUNCTION FAULT ROLE-ARGUMENTS...`.

The fault is `die-before` or `die-after` the call, `lose-reply` (the call wins, and its caller hears of an outage,
every other time), `stall` (the call waits for the file that GATE names), or `disk-full` (until that file exists).
With ` on WORD` after it, it strikes only calls that have that word among their arguments. A fault that leaves the
process alive prints that it fired.
"""

import errno
import functools
import importlib
import itertools
import os
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from headrace.base.errors import Unavailable


@contextmanager
def frozen(role):
    """Pause all of a role's processes, as a paused container is. Each role leads a process group."""
    os.killpg(role.child.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.killpg(role.child.pid, signal.SIGCONT)


def trap(target, fault):
    module, _, path = target.partition(":")
    *owners, name = path.split(".")
    owner = functools.reduce(getattr, owners, importlib.import_module(module))
    original, wins = getattr(owner, name), itertools.count()
    fault, _, word = fault.partition(" on ")

    role_pid = os.getpid()

    def die():
        # A worker makes the call in a child process, which its supervisor would only start again.
        os.kill(role_pid, signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)

    def trapped(*args, **kwargs):
        if word and word not in repr(args):
            return original(*args, **kwargs)
        if fault == "die-before":
            die()
        if fault == "stall":
            print("STALLED", flush=True)
            while not Path(os.environ["GATE"]).exists():
                time.sleep(0.05)
        if fault == "disk-full" and not Path(os.environ["GATE"]).exists():
            print("DISK FULL", flush=True)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        result = original(*args, **kwargs)
        if fault == "die-after":
            die()
        if fault == "lose-reply" and result and next(wins) % 2 == 0:
            print("REPLY LOST", flush=True)
            raise Unavailable("The reply was lost.")
        return result

    setattr(owner, name, trapped)


if __name__ == "__main__":
    trap(*sys.argv[1:3])
    del sys.argv[1:3]
    if sys.argv[1] == "worker":
        from headrace.workers.main import main as worker

        worker(sys.argv[-1])
    else:
        from headrace.cli.main import main

        main()
