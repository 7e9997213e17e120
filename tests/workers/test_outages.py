import signal
import time

import pytest
import redis

from headrace.storage.tickets import COORDINATOR, model_queue
from tests.support.batches import Submitted, numbered
from tests.support.cluster import kill, until
from tests.support.sabotage import frozen
from tests.workers.conftest import LEASE_SECONDS
from tests.workers.inference.test_worker import HALF_HELD

# Sooner than a worker would look for work with no ticket.
BY_TICKET = 40


def down(cluster):
    return [name for name, state in cluster.health().json().items() if state != "ok"]


def test_flushed_tickets_are_published_again(cluster):
    worker = cluster.ready(cluster.worker(lease_seconds=600))
    broker = redis.Redis.from_url(cluster.env["HEADRACE_REDIS_URL"])
    with frozen(worker):
        batch = Submitted.of(cluster, numbered(100))
        for _ in range(3):
            until(lambda: cluster.services.tickets.waiting(model_queue("fake")))
            broker.flushall()
    assert batch.check(seconds=BY_TICKET) == {}


def test_repeated_tickets_repeat_no_work(cluster):
    cluster.worker()
    cluster.worker()
    batch = Submitted.of(cluster, numbered(300))
    for queue in (COORDINATOR, model_queue("fake")):
        cluster.services.tickets.top_up(queue, 50)
    assert batch.check(seconds=BY_TICKET) == {}
    assert len(cluster.engine_runs()) == 300


def test_redis_restarts(cluster):
    cluster.ready(cluster.worker())
    server = cluster.servers.processes["redis"]
    kill(server)
    batch = Submitted.of(cluster, numbered(100))
    assert (cluster.health().status_code, down(cluster)) == (503, ["redis"])
    server.start()
    assert batch.check(seconds=BY_TICKET) == {}


def test_submitting_does_not_wait_for_a_frozen_redis(cluster):
    cluster.ready(cluster.worker())
    server = cluster.servers.processes["redis"]
    server.send(signal.SIGSTOP)
    try:
        file_id = cluster.upload("{}")
        body = {"input_file_id": file_id, "endpoint": "/v1/embeddings", "completion_window": "24h"}
        # Shorter than one timeout on Redis, so a request that touched it would fail.
        assert cluster.http.post("/v1/batches", json=body, timeout=2.5).status_code == 200
        batch = Submitted.of(cluster, numbered(100))
        assert down(cluster) == ["redis"]
    finally:
        server.send(signal.SIGCONT)
    assert batch.check(seconds=BY_TICKET) == {}


def test_postgres_restarts_and_no_lease_is_lost(cluster):
    cluster.worker()
    batch = Submitted.of(cluster, HALF_HELD)
    batch.reach(50)
    server = cluster.servers.processes["postgres"]
    server.send(signal.SIGQUIT)
    server.child.wait()
    cluster.gate.touch()
    assert down(cluster) == ["database"]
    assert cluster.http.get(f"/v1/jobs/{batch.id}").status_code == 503
    time.sleep(LEASE_SECONDS)
    server.start()
    assert batch.check() == {}
    assert len(cluster.engine_runs()) == 100


@pytest.mark.parametrize("fault", ["down", "full"])
def test_s3_refuses_writes_for_a_while(cluster, fault):
    worker = cluster.worker()
    running = Submitted.of(cluster, HALF_HELD)
    running.reach(50)
    cluster.the_coordinator.send(signal.SIGSTOP)
    unplanned = Submitted.of(cluster, numbered(20))
    server = cluster.servers.processes["garage"]
    kill(server) if fault == "down" else cluster.limit_s3("1")
    try:
        cluster.the_coordinator.send(signal.SIGCONT)
        cluster.gate.touch()
        until(lambda: "S3 is unavailable" in worker.log.read_text())
        until(lambda: [line for line in cluster.the_coordinator.log.open() if unplanned.id in line and "S3" in line])
        assert cluster.http.post("/v1/files", files={"file": b"x" * 9999}, data={"purpose": "batch"}).status_code == 503
        assert running.job.request_counts.completed == 50
    finally:
        server.start() if fault == "down" else cluster.limit_s3("none")
    assert (running.check(), unplanned.check()) == ({}, {})
    assert len(cluster.engine_runs()) == 120
