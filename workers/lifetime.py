"""Ties a process's life to its parent's."""

import ctypes
import os
import signal
import sys
import threading
import time
from contextlib import suppress

import psutil

# SIGUSR1 is what Slurm is usually asked to send before a time limit.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.25
# libc is loaded on import, because `die_with_parent` may run between a fork and an exec.
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None


def die_with_parent(parent: int, number: int = signal.SIGKILL) -> None:
    """Have the kernel send a signal when the thread that started this process ends, however it ends."""
    if _libc:
        _libc.prctl(_PR_SET_PDEATHSIG, int(number))
    if os.getppid() != parent:
        os._exit(1)


def follow_parent(parent: int | None = None, number: int = signal.SIGKILL) -> None:
    """Send this process a signal when its parent ends, whichever of the parent's threads started it.

    vLLM starts a model's GPU processes from threads that end at once, which `die_with_parent` would take for a death.
    """
    parent = parent or os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os.kill(os.getpid(), number)

    threading.Thread(target=watch, name="follow-parent", daemon=True).start()


def adopt_orphans() -> None:
    """A descendant whose parent is killed becomes this process's child, so that `kill_children` finds it."""
    if _libc:
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1)


def kill_children(seconds: float = 1) -> None:
    children = psutil.Process().children(recursive=True)
    for child in children:
        with suppress(psutil.Error):
            child.kill()
    psutil.wait_procs(children, timeout=seconds)
