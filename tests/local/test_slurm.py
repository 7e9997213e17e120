"""The recipes in deploy/slurm, with the signals that Slurm sends. A stand-in for `scontrol` notes what it is asked."""

import json
import shlex
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

from headrace.client import Client
from headrace.local.home import read_env, write_private
from headrace.local.stack.process import Process
from tests.local.conftest import PROMPTS
from tests.local.test_stack import check_results, family, gone
from tests.support.batches import Submitted
from tests.support.cluster import ROOT, WarmCluster, until


@contextmanager
def allocation(folder, recipe, *arguments, **env):
    programs = folder.parent / "bin"
    programs.mkdir(exist_ok=True)
    (programs / "scontrol").write_text(f'#!/bin/sh\necho "$@" >> {shlex.quote(str(folder / "scontrol"))}\n')
    (programs / "scontrol").chmod(0o755)
    env |= {"PATH": f"{programs}:{Path(sys.executable).parent}:/usr/bin:/bin", "PYTHONPATH": str(ROOT)}
    script = Process(recipe, [ROOT / "deploy/slurm" / recipe, *arguments], folder.parent / "slurm.out", env)
    script.start()
    try:
        yield script
    finally:
        script.stop()


def test_a_table_is_requeued_at_the_time_limit_and_goes_on_on_another_machine(folder, runs):
    # A private service is used, even where the submitting shell names another.
    job = {"SLURM_JOB_ID": "7", "HEADRACE_URL": "http://127.0.0.1:1"}
    with allocation(folder, "table.sbatch", "in.jsonl", "-o", "out.jsonl", **job) as script:
        (checkpoint,) = until(lambda: list(runs.glob("*/job")))
        data = checkpoint.parent
        env = read_env(data / "env")
        client = Client(env["HEADRACE_URL"], env["HEADRACE_API_KEY"])
        until(lambda: [job.request_counts.completed for job in client.jobs()] == [30])
        children, pid_file = family(script), (data / "postgres/postmaster.pid").read_text()
        script.send(signal.SIGUSR1)
        assert script.child.wait(30) == 130
        assert gone(children) and (folder / "scontrol").read_text() == "requeue 7\n"

    # As if that Postgres had been killed, and on the next machine a program of the same user had its process id.
    squatter = Process("squatter", ["sleep", "300"], folder.parent / "squatter.log")
    squatter.popen = {"user": (data / "postgres").stat().st_uid}
    squatter.start()
    (data / "postgres/postmaster.pid").write_text(f"{squatter.child.pid}\n" + pid_file.partition("\n")[2])
    write_private(data / "stack.json", json.dumps(json.loads((data / "stack.json").read_text()) | {"boot": "another"}))
    (folder.parent / "gate").touch()
    try:
        with allocation(folder, "table.sbatch", "in.jsonl", "-o", "out.jsonl", **job) as script:
            # A signal that comes once the results are saved must not run the table again.
            script.wait_until(lambda: not checkpoint.exists())
            script.send(signal.SIGUSR1)
            assert script.child.wait(60) == 0, script.last_words()
    finally:
        squatter.stop()
    check_results(folder)
    assert (folder / "scontrol").read_text() == "requeue 7\n" and not data.exists()


def test_a_worker_hands_back_its_rows_at_the_time_limit_and_exits_when_idle_or_cut_off(folder, tmp_path):
    def worker(*arguments, **env):
        task = {"SLURM_JOB_ID": "7", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "4"}
        reach = {name: value for name, value in cluster.env.items() if name != "HEADRACE_MODELS"}
        return allocation(folder, "workers.sbatch", *arguments, **reach | task | env)

    with WarmCluster(tmp_path / "service") as cluster:
        cluster.coordinator()
        cluster.api()
        batch = Submitted.of(cluster, PROMPTS)
        with worker() as script:
            batch.reach(30)
            script.send(signal.SIGUSR1)
            assert script.child.wait(30) == 0
        assert (folder / "scontrol").read_text() == "requeue 7_4\n"
        assert cluster.db.all("SELECT DISTINCT status, strikes FROM shards WHERE status <> 'done'") == [("pending", 0)]

        (tmp_path / "gate").touch()
        with worker("--exit-when-idle", "1") as script:
            assert script.child.wait(60) == 0
        assert batch.check() == {} and len((tmp_path / "journal").read_text().split()) == len(PROMPTS)

        with worker("--exit-when-idle", "1", HEADRACE_DATABASE_URL="postgresql://127.0.0.1:1/none") as script:
            assert script.child.wait(60) == 1 and "Postgres" in script.last_words()
        assert (folder / "scontrol").read_text() == "requeue 7_4\n"
