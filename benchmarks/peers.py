"""Headrace beside Ray Data LLM, Daft and datatrove. Each starts cold for each workload, as a script of theirs does."""

import argparse
import json
import os
import shutil
import signal
import sqlite3
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import checks, contenders, speed
from benchmarks.harness import machine
from benchmarks.workloads import WORKLOADS
from headrace.local.install.builds import CPU_VERSION
from headrace.local.install.engine import launcher
from tests.support.batches import jsonl, request
from tests.support.cluster import until

PEERS = ("ray", "daft", "datatrove")
# Each workload, and how many times its usual rows it has.
SCALES = {"banking77": 6, "json": 4, "xquad-shuffled": 1}
# A job of several batches, so that some rows have ended halfway through it.
KILLED = "banking77"
_SCRIPTS = Path(__file__).with_name("peer_scripts")
_LONGEST_SECONDS = 600


def _set_up(folder, options, rows):
    """Returns the variables for a peer's process."""
    (folder / "job.json").write_text(json.dumps([options, rows]))
    described = folder / "plugin/first_request-1.dist-info"
    described.mkdir(parents=True)
    (described / "METADATA").write_text("Name: first_request\nVersion: 1\n")
    (described / "entry_points.txt").write_text("[vllm.general_plugins]\nfirst = first_request:register\n")
    shutil.copy(_SCRIPTS / "first_request.py", described.parent)
    if contenders.ON_CPU:
        # datatrove looks for a package of this name, and the CPU rebuild has another.
        (described.parent / "vllm-0.dist-info").mkdir()
        (described.parent / "vllm-0.dist-info/METADATA").write_text(f"Name: vllm\nVersion: {CPU_VERSION}+cpu\n")
    # What `vllm serve` runs. The command itself fails in the CPU rebuild.
    python, env = launcher()
    command = folder / "plugin/vllm"
    command.write_text(f'#!/bin/sh\nshift\nexec {python} -m vllm.entrypoints.launchers.api_server.entry --model "$@"\n')
    command.chmod(0o755)
    return {
        "PATH": f"{command.parent}:{env.get('PATH', os.environ['PATH'])}",
        "PYTHONPATH": str(described.parent),
        "FIRST_REQUEST_FILE": str(folder / "began"),
        "RAY_TMPDIR": str(folder),
        "HF_HUB_OFFLINE": "1",
    }


@contextmanager
def _running(peer, options, rows, log):
    """The peer has no network, since Ray listens on every address."""
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="") as name:
        folder, (python, _) = Path(name), launcher()
        script = [_SCRIPTS / "offline.py", python, "-P", _SCRIPTS / f"use_{peer}.py", folder]
        script += [] if contenders.ON_CPU else ["cuda"]
        around = {"wrapper": ["unshare", "--map-root-user", "--net"], "extras": contenders.extras(peer)}
        with contenders.child(script, log, **around, **_set_up(folder, options, rows)) as child:
            try:
                yield folder, child
            finally:
                with suppress(psutil.NoSuchProcess):
                    family = [psutil.Process(child.pid), *psutil.Process(child.pid).children(recursive=True)]
                    for process in family:
                        with suppress(psutil.NoSuchProcess):
                            process.kill()
                    psutil.wait_procs(family, 10)


def _answers(folder):
    """By row, the answers in the output's files that can be read now."""
    found = []
    for path in (folder / "out").glob("*"):
        with suppress(pa.ArrowException, OSError, ValueError):
            is_parquet = path.suffix == ".parquet"
            found += pq.read_table(path).to_pylist() if is_parquet else map(json.loads, path.read_text().splitlines())
    return {row["id"]: row["text"] for row in found}


def _kept(folder):
    """The rows that a second run would not need the model for. datatrove keeps replies in a database."""
    cached = 0
    for path in folder.glob("checkpoints/*/replay.sqlite3"):
        with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as database:
            (cached,) = database.execute("SELECT count(*) FROM request_cache").fetchone()
    return max(cached, len(_answers(folder)))


def _wait(condition, child, log):
    until(lambda: condition() or child.poll() is not None, _LONGEST_SECONDS)
    assert condition(), f"The peer ended early. See {log.name}"
    return time.time()


def by_peer(peer, options, rows, log):
    began = time.time()
    with _running(peer, options, rows, log) as (folder, child):
        first = _wait(lambda: _answers(folder), child, log)
        _wait((folder / "done").exists, child, log)
        written = max(path.stat().st_mtime for path in (folder / "out").glob("*"))
        first_request, answers = (folder / "began").stat().st_mtime, _answers(folder)
    times = {"running": written - first_request, "first_answer": first - began, "whole": written - began}
    return times, [{"text": answers[n]} for n in range(len(rows))]


def left_of_peer(peer, options, rows, log, seconds):
    with _running(peer, options, rows, log) as (folder, child):
        _wait((folder / "began").exists, child, log)
        time.sleep(max((folder / "began").stat().st_mtime + seconds - time.time(), 0))
        for process in psutil.Process(child.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        child.kill()
        return _kept(folder)


def by_headrace(ours, rows):
    seconds, outputs = ours(rows)
    waited = "SELECT extract(epoch FROM max(ended_at) - (SELECT min(g.created_at) FROM segments g)) FROM jobs"
    whole = ours.cold_start + seconds
    first = whole - float(ours.cluster.db.one(waited)[0])
    return {"running": seconds, "first_answer": first, "whole": whole}, outputs


def left_of_headrace(ours, rows, seconds):
    cluster = ours.cluster
    ours.clear_caches()
    lines = (request(str(n), model="model", **row) for n, row in enumerate(rows))
    began = time.time()
    job = cluster.client.create_batch(cluster.upload(jsonl(lines)))
    time.sleep(max(began + seconds - time.time(), 0))
    for role in cluster.roles:
        os.killpg(role.child.pid, signal.SIGKILL)
    return cluster.db.number("SELECT sum(completed) FROM shards WHERE job_id = :id", id=job.id)


def show(title, times, outputs, reference, left):
    figures = {key: round(seconds, 1) for key, seconds in times.items()}
    figures["rows_per_second"] = round(len(outputs) / times["running"], 1)
    figures["agreement"] = round(checks.same_share(outputs, reference), 4)
    print(title, json.dumps(figures | {"rows": len(outputs), "left": left}), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of: {', '.join(SCALES)}")
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    speed.add_engine_arguments(parser)
    args = parser.parse_args()
    print(machine(), flush=True)
    with contenders.log_file() as log:
        for name in args.workloads or SCALES:
            workload = WORKLOADS[name](args.data, args.scale * SCALES[name])
            rows, options = workload.rows, speed.engine_options(args, workload.engine, log)

            with contenders.headrace(options) as ours:
                times, reference = by_headrace(ours, rows)
                left = left_of_headrace(ours, rows, times["running"] / 2) if name == KILLED else None
            show(f"{name} headrace", times, reference, reference, left)
            for peer in args.peers:
                times, outputs = by_peer(peer, options, rows, log)
                left = left_of_peer(peer, options, rows, log, times["running"] / 2) if name == KILLED else None
                show(f"{name} {peer}", times, outputs, reference, left)


if __name__ == "__main__":
    main()
