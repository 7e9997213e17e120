"""Jobs run through 100 random faults. No row may be lost or doubled."""

import random
import signal
import time
from collections import Counter

import redis

from benchmarks.harness import fake, main, service
from headrace.storage.tickets import COORDINATOR, model_queue
from tests.support.batches import Submitted, numbered

LEASE_SECONDS = 2
ROWS_A_JOB = 2000


def faults_of(cluster, rng):
    servers = cluster.servers.processes

    def role(name):
        return rng.choice([role for role in cluster.roles if role.name == name])

    def restart(*processes, number=signal.SIGKILL, pause=0):
        for process in processes:
            process.send(number)
        for process in processes:
            process.child.wait()
        time.sleep(pause)
        for process in processes:
            process.start()

    def freeze(process, seconds):
        process.send(signal.SIGSTOP)
        time.sleep(seconds)
        process.send(signal.SIGCONT)

    def fill_s3():
        for size in ("1", "none"):
            cluster.limit_s3(size)
            time.sleep(size == "1")

    def repeat_tickets():
        for queue in (COORDINATOR, model_queue("fake")):
            cluster.services.tickets.top_up(queue, 20)

    return {
        "kill a worker": lambda: restart(role("worker")),
        "terminate a worker": lambda: restart(role("worker"), number=signal.SIGTERM),
        "freeze a worker": lambda: freeze(role("worker"), LEASE_SECONDS + 1),
        "kill all workers": lambda: restart(*(role for role in cluster.roles if role.name == "worker")),
        "kill a coordinator": lambda: restart(role("coordinator")),
        "kill the api": lambda: restart(role("api")),
        "flush redis": lambda: redis.Redis.from_url(cluster.env["HEADRACE_REDIS_URL"]).flushall(),
        "restart redis": lambda: restart(servers["redis"]),
        "freeze redis": lambda: freeze(servers["redis"], 2),
        "repeat tickets": repeat_tickets,
        "crash postgres": lambda: restart(servers["postgres"], number=signal.SIGQUIT),
        "stop s3": lambda: restart(servers["garage"], pause=1),
        "fill s3": fill_s3,
    }


def soak(count=100):
    rng = random.Random(1)
    models = fake(seconds=0.2, batch_size=64)
    del models["fake"]["options"]["journal"]
    with service(models, lease_seconds=LEASE_SECONDS) as cluster:
        cluster.coordinator()
        for worker in [cluster.worker(), cluster.worker()]:
            cluster.ready(worker)
        faults, done, batches = faults_of(cluster, rng), Counter(), []
        for _ in range(count):
            while sum(not batch.job.ended for batch in batches[-6:]) < 2:
                batches.append(Submitted.of(cluster, numbered(ROWS_A_JOB, f"job {len(batches)}")))
            time.sleep(rng.uniform(0.3, 1.2))
            name = rng.choice(list(faults))
            faults[name]()
            done[name] += 1
        failed = sum(len(batch.check()) for batch in batches)
        rows = ROWS_A_JOB * len(batches)
        redone = len(cluster.engine_runs()) - rows
        return {"rows": rows, "failed": failed, "redone_share": round(redone / rows, 4), "faults": done}


if __name__ == "__main__":
    main(__doc__, {"soak": soak})
