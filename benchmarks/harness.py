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


def _peak_bytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def peak_megabytes(cluster):
    """Each role's highest resident memory, as the kernel recorded it.

    A worker's is that of its turn, plus the pages that only its supervisor holds.
    """
    peaks = {}
    for role in cluster.roles:
        if role.name == "worker":
            peak = _peak_bytes(turn_of(role).pid) + psutil.Process(role.child.pid).memory_full_info().uss
        else:
            peak = _peak_bytes(role.child.pid)
        peaks[role.name] = round(peak / 1e6)
    return peaks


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
