"""How the roles tune Python. This module imports little, so that a role can call it before its own imports."""

import gc
import sys


def calm_gc() -> None:
    """Imports and rows make millions of objects and few cycles. Searching them takes a third of planning's time."""
    gc.freeze()
    gc.set_threshold(50_000)


def share_interpreter() -> None:
    """A thread that talks to a server needs the interpreter often and briefly. By default, each wait is 5 ms."""
    sys.setswitchinterval(0.0005)
