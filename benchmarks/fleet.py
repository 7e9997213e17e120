"""Many workers and many owners."""

import tempfile
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import pairwise
from multiprocessing import get_context

from benchmarks.harness import fake, main, service
from benchmarks.size import write_batch
from headrace.client import Client
from headrace.jobs.outcomes.tally import Tally
from headrace.storage.postgres.database import Database
from headrace.storage.postgres.transitions import shards
from tests.support.batches import Submitted, jsonl, numbered, request
from tests.support.cluster import Cluster, until
from tests.support.planned import planned_job

_PROCESSES, _CONNECTIONS = 2, 8


def _simulate(url, workers, seconds):
    """Each worker in turn renews its lease, records its shard whole, and claims another."""
    db = Database(url, _CONNECTIONS)
    held = deque((name, shards.claim(db, "fake", "pin", name, 600).lease) for name in workers)
    began = time.perf_counter()

    def turns(_):
        claimed = 0
        while time.perf_counter() - began < seconds:
            name, lease = held.popleft()
            assert shards.renew(db, [lease], 600) == {lease}
            assert shards.record(db, lease, 0, "key", 1, Tally(completed=10))
            held.append((name, shards.claim(db, "fake", "pin", name, 600).lease))
            claimed += 1
        return claimed

    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        return sum(pool.map(turns, range(_CONNECTIONS))), time.perf_counter() - began


def claims(busy_owners, seconds=15):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, Cluster(folder) as cluster:
        for owner in range(50):
            if owner < busy_owners:
                planned_job(cluster.db, 100_000 // busy_owners, f"owner {owner}")
            else:
                # Idle, but with a job still open: the case in which a claim has most to pass over.
                job = planned_job(cluster.db, 2000, f"owner {owner}")
                done = "UPDATE shards SET status = 'done', completed = rows WHERE job_id = :job"
                cluster.db.all(done, job=job)
        cluster.db.all("VACUUM ANALYZE")
        names = [[f"worker {n}" for n in range(first, 1000, _PROCESSES)] for first in range(_PROCESSES)]
        with ProcessPoolExecutor(_PROCESSES, get_context("spawn")) as pool:
            url = cluster.env["HEADRACE_DATABASE_URL"]
            runs = list(pool.map(_simulate, [url] * _PROCESSES, names, [seconds] * _PROCESSES))
        count = sum(turns for turns, _ in runs)
        assert tuple(cluster.db.one("SELECT sum(fence), max(fence) FROM shards")) == (count + 1000, 1)
        return {"claims_per_second": round(count / max(took for _, took in runs))}


def fair_share(seconds=40):
    """One owner files one large job, and the other 200 small ones."""
    with service(fake(seconds=0.25, batch_size=64)) as cluster:
        for owner, count, rows in (("one", 1, 100_000), ("many", 200, 500)):
            client = Client(cluster.url, cluster.key_for(owner))
            (path := cluster.folder / owner).write_text(jsonl(request(str(n), f"{owner} {n}") for n in range(rows)))
            file_id = client.upload(path)
            for _ in range(count):
                client.create_batch(file_id)
        until(lambda: not list(cluster.client.jobs(status="validating")))
        for worker in [cluster.worker() for _ in range(4)]:
            cluster.ready(worker)
        time.sleep(seconds)
        rows = dict(
            cluster.db.all("SELECT owner, sum(s.completed)::int FROM shards s JOIN jobs j ON j.id = job_id GROUP BY 1")
        )
        return {"rows": rows, "difference": round(max(rows.values()) / min(rows.values()) - 1, 3)}


def small_behind_large():
    with service(fake(seconds=0.5, batch_size=64)) as cluster:
        write_batch(source := cluster.folder / "in.jsonl", 1_000_000, 600)
        cluster.ready(cluster.worker())
        large = Submitted(cluster, [], cluster.client.create_batch(cluster.client.upload(source)).id)

        def small():
            began, phase = time.perf_counter(), large.job.status
            assert Submitted.of(cluster, numbered(20, str(began))).check() == {}
            return phase, round(time.perf_counter() - began, 1)

        during_plan = small()
        until(lambda: large.job.status == "in_progress", 300)
        # Its early shards, which are small, have run by now.
        until(lambda: cluster.db.all("SELECT FROM shards WHERE status = 'leased' AND rows > 1000"), 300)
        return {"seconds_while_the_large_job_is": [during_plan, *(small() for _ in range(5))]}


def scaling(seconds, rows=64_000, workers=16, batch_size=64):
    """Engines paced like a GPU: a batch of rows at a time, each taking `seconds`. From upload to result."""
    with service(fake(seconds=seconds, batch_size=batch_size)) as cluster:
        for worker in [cluster.worker() for _ in range(workers)]:
            cluster.ready(worker)
        prompts = numbered(rows)
        (path := cluster.folder / "in.jsonl").write_text(jsonl(request(str(n), p) for n, p in enumerate(prompts)))
        began = time.perf_counter()
        job = cluster.client.wait(cluster.client.create_batch(cluster.client.upload(path)).id)
        rate = rows / (time.perf_counter() - began)
        assert Submitted(cluster, prompts, job.id).check() == {}
        marks = cluster.db.one("SELECT created_at, started_at, finalizing_at, ended_at FROM jobs")
        phases = [round((end - start).total_seconds(), 1) for start, end in pairwise(marks)]
        return {
            "rows_per_second": round(rate, 1),
            # Against the most that one engine can do, which is more than one worker would.
            "speedup": round(rate / (batch_size / seconds), 2),
            "seconds": dict(zip(("plan", "run", "assemble"), phases, strict=True)),
        }


if __name__ == "__main__":
    main(
        __doc__,
        {
            "claims": lambda: claims(50),
            "claims-one-busy": lambda: claims(1),
            "fair-share": fair_share,
            "small-behind-large": small_behind_large,
            "scaling": lambda: scaling(3),
            "scaling-fast": lambda: scaling(1),
        },
    )
