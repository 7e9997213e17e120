"""How the roles tune Python. This module imports little, so that a role can call it before its own imports."""

import gc
import sys

_USUAL_THRESHOLDS = gc.get_threshold()


def calm_gc() -> None:
    """Imports and rows make millions of objects and few cycles. Searching them takes a third of planning's time."""
    gc.freeze()
    gc.set_threshold(50_000)


def resume_gc() -> None:
    """For a process whose imports are done, and whose garbage may hold large buffers."""
    gc.freeze()
    gc.set_threshold(*_USUAL_THRESHOLDS)


def share_interpreter() -> None:
    """A thread that talks to a server needs the interpreter often and briefly. By default, each wait is 5 ms."""
    sys.setswitchinterval(0.0005)
