"""How much of the machine this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

import psutil

from headrace.base.settings import MIB, Settings

# One process reads the input and merges what the others make, and it could not keep more of them busy.
_MOST_CORES = 16
# The memory that is allowed for each core. A large tokenizer takes a good part of it.
_CORE_BYTES = 512 * MIB


def within_cgroup(memory: int) -> int:
    with suppress(OSError, ValueError):
        return min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory


def coordinator_cores(settings: Settings) -> int:
    if settings.coordinator_cores:
        return settings.coordinator_cores
    cores = min(len(os.sched_getaffinity(0)), _MOST_CORES)
    # A container sees every core of its machine, whatever its quota.
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return max(min(cores, within_cgroup(psutil.virtual_memory().total) // _CORE_BYTES), 1)
