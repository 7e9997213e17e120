"""What the benchmarks share: a throwaway service, a memory watch and a way to report."""

import argparse
import json
import os
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support import fake_engine
from tests.support.cluster import Cluster, outside_env

for name in os.environ.keys() - outside_env().keys():
    del os.environ[name]


@contextmanager
def service(models=None, **settings):
    # /tmp is often in memory, and these write gigabytes.
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="headrace-") as folder:
        settings = {"max_requests_per_second": 10**6, "scratch_dir": folder, **settings}
        with Cluster(folder, models, **settings) as cluster:
            cluster.coordinator()
            cluster.api()
            yield cluster


def fake(**options):
    return {"fake": {"engine": fake_engine.NAME, "options": {"journal": None, **options}}}


def turn_of(worker):
    """The child process in which a worker's supervisor runs the engine."""
    (child,) = psutil.Process(worker.child.pid).children()
    return child


def _bytes(pid, file, field):
    return int(Path(f"/proc/{pid}/{file}").read_text().partition(f"{field}:")[2].split()[0]) * 1024


def _peak_bytes(role):
    """A worker's is its turn's peak, plus what its supervisor has resident and does not share with the turn.

    A coordinator's includes each helper's peak, less the pages that the helper shares.
    """
    pid = role.child.pid
    if role.name != "worker":
        helpers = [helper.pid for helper in psutil.Process(pid).children()]
        shared = sum(
            _bytes(each, "smaps_rollup", kind) for each in helpers for kind in ("Shared_Clean", "Shared_Dirty")
        )
        return sum(_bytes(each, "status", "VmHWM") for each in [pid, *helpers]) - shared
    turn = turn_of(role).pid
    # A fork inherits the heap's pages, but maps a library's page only when it uses that page.
    libraries = max(_bytes(pid, "status", "RssFile") - _bytes(turn, "status", "RssFile"), 0)
    return _bytes(turn, "status", "VmHWM") + _bytes(pid, "smaps_rollup", "Private_Dirty") + libraries


def peak_megabytes(cluster):
    """Each role's highest resident memory, as the kernel recorded it."""
    return {role.name: round(_peak_bytes(role) / 1e6) for role in cluster.roles}


@contextmanager
def meanwhile(work):
    """Call `work` over and over on a thread."""
    done = threading.Event()

    def loop():
        while not done.is_set():
            work()

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def machine():
    name = "unknown"
    with suppress(OSError, IndexError):
        name = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t: ")
    return f"{len(os.sched_getaffinity(0))} cores of {name}, {psutil.virtual_memory().total / 2**30:.0f} GiB"


def main(description, cases):
    """Run the named cases, or all. Each returns its figures, and raises if its results are wrong."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(cases)}")
    chosen = parser.parse_args().cases or cases
    print(machine(), flush=True)
    for name in chosen:
        psutil.cpu_times_percent()
        figures = cases[name]()
        # On a shared host, time that it gave to others.
        print(name, json.dumps({**figures, "stolen_cpu_percent": psutil.cpu_times_percent().steal}), flush=True)
