import signal

import httpx
import pytest

from headrace.storage.sweep import sweep
from headrace.workers.coordinator.coordinator import MAX_ATTEMPTS
from tests.support.batches import Submitted, jsonl, numbered, request
from tests.support.cluster import kill, until
from tests.workers.coordinator.starts import take_over

JOBS = "headrace.storage.postgres.transitions.jobs"


@pytest.mark.parametrize(
    "sabotage",
    [
        ("headrace.jobs.planning.planner:Planner.add_partition", "die-after"),
        (f"{JOBS}:publish_plan", "die-before"),
        (f"{JOBS}:publish_plan", "die-after"),
        ("headrace.jobs.batches.kind:result_lines", "die-after"),
        (f"{JOBS}:publish_results", "die-before"),
    ],
    ids=["planning", "plan written", "plan committed", "assembling", "results written"],
)
def test_a_coordinator_dies(cluster, sabotage):
    kill(cluster.the_coordinator)
    doomed = cluster.coordinator(sabotage=sabotage)
    cluster.worker()
    batch = Submitted.of(cluster, numbered(200))
    assert doomed.child.wait(60) == -signal.SIGKILL
    assert not batch.job.ended
    take_over(cluster)
    assert batch.check() == {}
    assert len(cluster.engine_runs()) == 200


@pytest.mark.parametrize("commit", ["publish_plan", "publish_results"])
def test_a_coordinators_commit_loses_its_reply(cluster, commit):
    kill(cluster.the_coordinator)
    coordinator = cluster.coordinator(sabotage=(f"{JOBS}:{commit}", "lose-reply"))
    cluster.worker()
    batch = Submitted.of(cluster, numbered(200))
    assert batch.check() == {}
    until(lambda: "The reply was lost" in coordinator.log.read_text(), 10)
    assert len(cluster.engine_runs()) == 200
    assert len([file for file in cluster.openai.files.list() if batch.id in file.filename]) == 1


def test_two_coordinators_share_the_work_and_a_stale_one_publishes_nothing(cluster):
    kill(cluster.the_coordinator)
    stale = cluster.coordinator(sabotage=(f"{JOBS}:publish_plan", "stall"))
    first = Submitted.of(cluster, numbered(100))
    until(lambda: "STALLED" in stale.log.read_text())
    stale.send(signal.SIGSTOP)
    cluster.the_coordinator = cluster.coordinator()
    until(lambda: first.job.status == "in_progress")
    cluster.gate.touch()
    stale.send(signal.SIGCONT)
    until(lambda: "Planning finished" in stale.log.read_text())
    cluster.worker()
    others = [Submitted.of(cluster, numbered(50, f"job {n}")) for n in range(12)]
    assert [batch.check() for batch in (first, *others)] == [{}] * 13
    assert len(cluster.engine_runs()) == 700


def test_cancel_during_planning_still_reports_every_row(cluster):
    kill(cluster.the_coordinator)
    planner = cluster.coordinator(sabotage=(f"{JOBS}:publish_plan", "stall"))
    cluster.worker()
    batch = Submitted.of(cluster, numbered(50))
    until(lambda: "STALLED" in planner.log.read_text())
    assert cluster.client.cancel(batch.id).status == "cancelling"
    cluster.gate.touch()
    assert len(batch.check("cancelled")) == 50
    assert cluster.engine_runs() == []


def test_large_jobs_do_not_hold_up_a_small_one(cluster):
    kill(cluster.the_coordinator)
    large = [Submitted.of(cluster, ["large"]) for _ in range(5)]
    cluster.db.all("UPDATE jobs SET work_bytes = 1e12")
    planner = cluster.coordinator(sabotage=("headrace.jobs.planning.partitions:Partition.add", "stall on large"))
    cluster.worker()
    until(lambda: planner.log.read_text().count("STALLED") == 2)
    assert Submitted.of(cluster, numbered(20)).check(seconds=30) == {}
    assert {batch.job.status for batch in large} == {"validating"}
    cluster.gate.touch()
    assert [batch.check() for batch in large] == [{}] * 5


def test_a_job_that_keeps_killing_coordinators_fails_clearly(cluster):
    kill(cluster.the_coordinator)
    batch = Submitted.of(cluster, ["row"])
    cluster.db.all("UPDATE jobs SET attempts = :n", n=MAX_ATTEMPTS - 1)
    cluster.coordinator(sabotage=("headrace.jobs.planning.planner:Planner.add_partition", "die-after")).child.wait(60)
    take_over(cluster)
    until(lambda: batch.job.ended)
    assert [error.code for error in batch.job.errors] == ["coordinator_failed"]


def test_an_input_in_use_outlives_its_deletion(cluster):
    kill(cluster.the_coordinator)
    batch = Submitted.of(cluster, numbered(20))
    assert cluster.openai.files.delete(cluster.openai.batches.retrieve(batch.id).input_file_id).deleted
    sweep(cluster.services)
    assert batch.job.status == "validating"
    cluster.the_coordinator = cluster.coordinator()
    cluster.worker()
    assert batch.check() == {}


def test_the_api_dies_during_an_upload_and_the_sweep_clears_it(cluster):
    kill(cluster.the_api)
    cluster.api(sabotage=("headrace.storage.s3.streams:ObjectWriter._send_part", "die-after"))
    with pytest.raises(httpx.TransportError):
        cluster.http.post("/v1/files", files={"file": ("big", b"x" * 20 * 2**20)}, data={"purpose": "batch"})
    assert list(cluster.store.unfinished_uploads("files/"))
    cluster.coordinator(orphan_seconds=0, sweep_seconds=0.5)
    cluster.the_api = cluster.api()
    until(lambda: not list(cluster.store.unfinished_uploads("files/")))
    assert "big" not in [file.filename for file in cluster.openai.files.list()]


def test_the_api_dies_between_its_commit_and_its_ticket(cluster):
    file_id = cluster.upload(jsonl([request("0", "row 0")]))
    kill(cluster.the_api)
    cluster.api(sabotage=("headrace.storage.tickets:Tickets.offer", "die-before"))
    body = {"input_file_id": file_id, "endpoint": "/v1/chat/completions", "completion_window": "24h"}
    with pytest.raises(httpx.TransportError):
        cluster.http.post("/v1/batches", json=body, headers={"idempotency-key": "k"})
    cluster.worker()
    cluster.the_api = cluster.api()
    (job,) = cluster.client.jobs()
    assert Submitted(cluster, ["row 0"], job.id).check() == {}
    assert cluster.client.create_batch(file_id, idempotency_key="k").id == job.id
