import signal
import time

from headrace.storage.postgres.transitions import jobs, shards
from headrace.workers.coordinator.coordinator import MAX_ATTEMPTS
from tests.support.batches import Submitted, numbered
from tests.support.cluster import kill, until
from tests.support.demotion import read_only
from tests.support.planned import new_job, planned_job
from tests.workers.conftest import LEASE_SECONDS
from tests.workers.inference.test_worker import HALF_HELD


def waits(role, job):
    return any(job.id in line and "read-only" in line for line in role.log.open())


def test_leases_outlast_a_read_only_postgres(cluster):
    db, coordinator = cluster.db, cluster.the_coordinator
    until(lambda: "Ready." in coordinator.log.read_text())
    coordinator.send(signal.SIGSTOP)
    planned_job(db, shards=1)
    new_job(db)
    shard, job = shards.claim(db, "fake", "pin", "silent", LEASE_SECONDS), jobs.claim(db, LEASE_SECONDS)
    with read_only(cluster):
        coordinator.send(signal.SIGCONT)
        time.sleep(LEASE_SECONDS)
        until(lambda: "read-only" in coordinator.log.read_text())
        ended = time.monotonic()

    def standing():
        statement = """SELECT
            (SELECT count(*) FROM shards WHERE id = :shard AND strikes = 0)
            + (SELECT count(*) FROM jobs WHERE id = :job AND fence = :fence)"""
        return db.number(statement, shard=shard.id, job=job.id, fence=job.fence)

    until(lambda: standing() < 2)
    assert time.monotonic() - ended >= LEASE_SECONDS


def test_a_read_only_postgres_costs_no_row_and_no_attempt(cluster):
    worker = cluster.worker(lease_seconds=600)
    running = Submitted.of(cluster, HALF_HELD)
    until(cluster.engine_runs, what="the engine to start")
    kill(cluster.the_coordinator)
    unplanned = Submitted.of(cluster, numbered(20))
    # An attempt that was counted would be its last.
    cluster.db.all("UPDATE jobs SET attempts = :n WHERE id = :id", n=MAX_ATTEMPTS - 1, id=unplanned.id)
    stall = ("headrace.storage.postgres.transitions.jobs:publish_plan", "stall")
    coordinator = cluster.coordinator(sabotage=stall, lease_seconds=600)
    until(lambda: "STALLED" in coordinator.log.read_text())
    with read_only(cluster):
        assert cluster.http.post(f"/v1/jobs/{running.id}/cancel").status_code == 503
        health = cluster.health()
        assert (health.status_code, health.json()["database"]) == (503, "down")
        cluster.gate.touch()
        until(lambda: waits(worker, running) and waits(coordinator, unplanned))
    assert (running.check(), unplanned.check()) == ({}, {})
    assert len(cluster.engine_runs()) == len(running.prompts) + len(unplanned.prompts)
