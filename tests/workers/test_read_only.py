from headrace.workers.coordinator.coordinator import MAX_ATTEMPTS
from tests.support.batches import Submitted, numbered
from tests.support.cluster import kill, until
from tests.support.demotion import read_only
from tests.workers.inference.test_worker import HALF_HELD


def waits(role, job):
    return any(job.id in line and "read-only" in line for line in role.log.open())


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
