"""Keeps a coordinator's memory near to what it is using."""

import ctypes
from contextlib import suppress

import pyarrow as pa

from headrace.base.settings import MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_heap() -> None:
    # Arrow and each thread would have a heap of their own, so what one stage freed would be of no use to the next.
    pa.set_memory_pool(pa.system_memory_pool())
    with suppress(AttributeError):  # Only glibc has mallopt.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        # Freed copies of very long rows would leave holes in the heap.
        mallopt(_M_MMAP_THRESHOLD, 16 * MIB)
        # Setting the mmap threshold also fixes the trim threshold, whose default makes long rows three times slower.
        mallopt(_M_TRIM_THRESHOLD, 32 * MIB)
