"""The two ends of a job, when engines wait for the coordinator: how long they take, and what more cores give."""

import os
import statistics
import time
from itertools import pairwise

from benchmarks.harness import fake, main, service
from benchmarks.size import prompt, write_batch
from tests.support.cluster import until
from tests.support.real import SMOL

_ROUNDS = 3
_FIRST_ANSWER = """SELECT extract(epoch FROM min(g.created_at) - min(j.created_at))::float
    FROM segments g JOIN jobs j ON j.id = job_id WHERE j.id = :id"""


def _spread(figures):
    return [round(each(figures), 2) for each in (statistics.median, min, max)]


def _write_table(path, rows, size=300):
    path.write_text("text\n" + "".join(f"{prompt(n, size)}\n" for n in range(rows)))


def _submit(client, file_id, **asked):
    return client.create_job(input=file_id, model="fake", prompt="{{ text }}", params={"max_tokens": 16}, **asked)


def first_answer(is_table):
    """From a job's creation to its first recorded answer. The job is then dropped."""
    with service(fake(batch_size=256)) as cluster:
        client, files, seconds = cluster.client, {}, {20_000: [], 1_000_000: []}
        for rows in seconds:
            path = cluster.folder / f"{rows}.{'csv' if is_table else 'jsonl'}"
            _write_table(path, rows) if is_table else write_batch(path, rows, 600)
            files[rows] = client.upload(path)
        cluster.ready(cluster.worker())
        for number in range(_ROUNDS + 1):
            for rows, file_id in files.items():
                name = f"Round {number}"
                job = _submit(client, file_id, name=name) if is_table else client.create_batch(file_id, name=name)
                took = until(lambda job=job: cluster.db.one(_FIRST_ANSWER, id=job.id)[0])
                # The first round also loads modules.
                seconds[rows] += [took] if number else []
                cluster.db.all("DELETE FROM jobs")
                time.sleep(4)
        ratios = [large / small for small, large in zip(*seconds.values(), strict=True)]
        return {"seconds": {rows: _spread(each) for rows, each in seconds.items()}, "ratio": _spread(ratios)}


def by_cores(rows, size=300, **asked):
    """Planning and assembly with the coordinator on one core, on two, and as two coordinators of one core each."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    ways = {"one core": [cores[:1]], "two cores": [cores], "two coordinators": [cores[:1], cores[1:]]}
    seconds = {way: {"plan": [], "assemble": []} for way in ways}
    with service({"fake": fake(batch_size=256)["fake"] | {"tokenizer": SMOL}}) as cluster:
        client = cluster.client
        _write_table(path := cluster.folder / "in.csv", rows, size)
        file_id = client.upload(path)
        for number in range(_ROUNDS):
            for way, placed in ways.items():
                cluster.stop_roles([role for role in cluster.roles if role.name != "api"])
                cluster.db.all("DELETE FROM coordinators")
                for each in placed:
                    cluster.coordinator(cores=each)
                until(lambda placed=placed: len(cluster.db.all("SELECT FROM coordinators")) == len(placed))
                time.sleep(3)  # Each has to hear of the other.
                # The worker starts only after planning, so that it takes none of those cores.
                job = _submit(client, file_id, name=f"{way} {number}", **asked)
                until(lambda job=job: client.job(job).status != "validating", 600)
                cluster.worker()
                assert client.wait(job).request_counts.failed == 0
                marks = "SELECT created_at, in_progress_at, finalizing_at, ended_at FROM jobs WHERE id = :id"
                plan, _, assemble = (end - start for start, end in pairwise(cluster.db.one(marks, id=job.id)))
                seconds[way]["plan"].append(plan.total_seconds())
                seconds[way]["assemble"].append(assemble.total_seconds())
    return {way: {phase: _spread(each) for phase, each in phases.items()} for way, phases in seconds.items()}


if __name__ == "__main__":
    main(
        __doc__,
        {
            "first-batch": lambda: first_answer(is_table=False),
            "first-table": lambda: first_answer(is_table=True),
            "cores": lambda: by_cores(200_000),
            "cores-chunks": lambda: by_cores(400, 30_000, chunk={"column": "text", "max_tokens": 512}),
        },
    )
