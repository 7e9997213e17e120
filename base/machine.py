"""How much of the machine this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from headrace.base.settings import MIB, Settings

# One process reads the input and merges what the others make, and it could not keep more of them busy.
_MOST_CORES = 16
# The memory that is allowed for each core. A large tokenizer takes a good part of it.
_CORE_BYTES = 512 * MIB
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIPS = Path("/proc/self/cgroup")


def within_cgroup(memory: int) -> int:
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([memory, *(int(limit) for limit in limits if limit.isdigit())])


def _limits(controller: str, name: str) -> Iterator[str]:
    """A file's text in this process's cgroup and in each above it, since Slurm limits a job and not its tasks.

    The `controller` of cgroup v2 is "".
    """
    memberships = _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                with suppress(OSError):
                    yield (_CGROUPS / controller / group / name).read_text().strip()


def coordinator_cores(settings: Settings) -> int:
    if settings.coordinator_cores:
        return settings.coordinator_cores
    cores = min(len(os.sched_getaffinity(0)), _MOST_CORES)
    # A container sees every core of its machine, whatever its quota.
    for quota, period in map(str.split, _limits("", "cpu.max")):
        if quota.isdigit():
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return max(min(cores, within_cgroup(psutil.virtual_memory().total) // _CORE_BYTES), 1)
