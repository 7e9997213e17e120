"""How soon a receiver hears of a job, and how fast a backlog drains."""

import statistics
import time

from benchmarks.harness import fake, main, peak_megabytes, service
from headrace.storage.postgres import deliveries, webhooks
from tests.support.batches import Submitted, numbered
from tests.support.cluster import until
from tests.support.receiver import Receiver

_TYPES = ["batch.completed"]


def _queue(db, owner, count):
    with db.transaction() as tx:
        for n in range(count):
            deliveries.queue(tx, owner, _TYPES[0], f"batch_{n}")


def delay(hanging, jobs=30):
    """`hanging` endpoints of other owners each have a backlog, and never answer."""
    with service(fake(), webhook_hosts=["127.0.0.1"]) as cluster, Receiver() as slow, Receiver() as well:
        cluster.ready(cluster.worker())
        for n in range(hanging):
            webhooks.create(cluster.db, f"slow-{n}", "slow", f"{slow.url}/hang", _TYPES)
            _queue(cluster.db, f"slow-{n}", 50)
        slow.wait(4 * hanging, "/hang")
        secret = cluster.client.webhooks.create(well.url)["signing_secret"]
        took, delays = [], []
        for n in range(jobs):
            batch = Submitted.of(cluster, numbered(100))
            call = well.wait(n + 1)[n]
            heard_at = time.time()
            assert call.unwrap(secret).data.id == batch.id
            job = cluster.db.one("SELECT created_at, ended_at FROM jobs WHERE id = :id", id=batch.id)
            took.append((job.ended_at - job.created_at).total_seconds())
            delays.append(heard_at - job.ended_at.timestamp())
        return {
            "median_delay": round(statistics.median(delays), 2),
            "longest_delay": round(max(delays), 2),
            "median_job_seconds": round(statistics.median(took), 2),
            "peak_mb": peak_megabytes(cluster),
        }


def backlog(events=5000):
    with service(fake(), webhook_hosts=["127.0.0.1"]) as cluster, Receiver() as receiver:
        cluster.client.webhooks.create(receiver.url)
        _queue(cluster.db, "admin", events)
        began = time.perf_counter()
        until(lambda: len(receiver.calls) >= events, 600)
        seconds = time.perf_counter() - began
        assert len({call.headers["webhook-id"] for call in receiver.calls}) == len(receiver.calls) == events
        return {"events_per_second": round(events / seconds)}


if __name__ == "__main__":
    main(__doc__, {"alone": lambda: delay(0), "beside-hangs": lambda: delay(100), "backlog": backlog})
