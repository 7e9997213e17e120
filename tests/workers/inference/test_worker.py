import json
import signal

import pytest

from tests.support import fake_engine
from tests.support.batches import Submitted, numbered
from tests.support.cluster import kill, until
from tests.support.sabotage import frozen

# Each shard has rows that finish and rows that wait for the gate, so a fault always lands mid-shard.
HALF_HELD = [f"{n:02} {'WAIT' if n % 2 else 'go'}" for n in range(100)]


def strikes(cluster):
    return cluster.db.one("SELECT sum(strikes) FROM shards")[0]


def leased(cluster):
    return cluster.db.one("SELECT count(*) FROM shards WHERE status = 'leased'")[0]


def test_a_killed_worker_loses_nothing_and_recorded_rows_are_not_redone(cluster):
    worker = cluster.worker()
    batch = Submitted.of(cluster, HALF_HELD)
    batch.reach(50)
    kill(worker)
    cluster.gate.touch()
    cluster.worker()
    assert batch.check() == {}
    assert len(cluster.engine_runs()) == 100


def test_a_worker_that_wakes_after_its_lease_records_nothing(cluster):
    # With its renewal held back, it cannot hear that its leases are gone, and so tries to record.
    own_gate = cluster.folder / "own-gate"
    unheard = ("headrace.storage.postgres.transitions.shards:renew", "stall")
    sleeper = cluster.worker(options={"gate": str(own_gate)}, sabotage=unheard, lease_seconds=12)
    batch = Submitted.of(cluster, HALF_HELD)
    batch.reach(50)
    with frozen(sleeper):
        cluster.db.all("UPDATE shards SET lease_until = now() WHERE status = 'leased'")
        successor = cluster.worker(lease_seconds=600)
        until(lambda: cluster.db.one("SELECT bool_and(fence > 1) FROM shards WHERE status <> 'done'")[0])
        own_gate.touch()
    until(lambda: len(cluster.engine_runs()) == 100)
    cluster.stop_roles([sleeper])
    written = {key for key in cluster.objects() if f"{batch.id}/segments" in key}
    assert written > {segment.key for segment in cluster.db.all("SELECT key FROM segments")}
    assert batch.job.request_counts.completed == 50
    cluster.gate.touch()
    assert batch.check() == {}
    assert successor.running


def test_sigterm_hands_back_at_once_and_charges_no_row(cluster):
    # With this lease, only a clean release can free the shards, and only the last flush can record.
    worker = cluster.worker(lease_seconds=600)
    batch = Submitted.of(cluster, HALF_HELD)
    until(lambda: len(cluster.engine_runs()) == 50)
    worker.send(signal.SIGTERM)
    assert worker.child.wait(10) == 0
    assert (leased(cluster), strikes(cluster), batch.job.request_counts.completed) == (0, 0, 50)
    cluster.gate.touch()
    cluster.worker()
    assert batch.check() == {}
    assert len(cluster.engine_runs()) == 100


def test_a_job_finishes_though_workers_never_last_a_shard(cluster):
    batch = Submitted.of(cluster, numbered(16))
    kills = 0
    while (done := batch.job.request_counts.completed) < 16:
        worker = cluster.worker(options={"seconds": 0.15, "batch_size": 1})
        batch.reach(min(done + 3, 16))
        kill(worker)
        cluster.db.all("UPDATE shards SET lease_until = now() WHERE status = 'leased'")
        kills += 1
    assert batch.check() == {}
    assert kills >= 3
    assert cluster.db.one("SELECT count(*) FROM shards")[0] == 1


def test_a_job_waits_out_a_fleet_that_vanishes(cluster):
    workers = [cluster.ready(worker) for worker in [cluster.worker(), cluster.worker()]]
    batch = Submitted.of(cluster, HALF_HELD)
    batch.reach(50)
    for worker in workers:
        kill(worker)
    until(lambda: batch.job.waiting_code == "no_worker")
    cluster.gate.touch()
    cluster.worker()
    cluster.worker()
    assert batch.check() == {}


def test_a_worker_that_dies_between_a_write_and_its_commit(cluster):
    worker = cluster.worker(sabotage=("headrace.storage.postgres.transitions.shards:record", "die-before"))
    batch = Submitted.of(cluster, numbered(40))
    worker.child.wait(60)
    assert [key for key in cluster.objects() if f"{batch.id}/segments" in key]
    assert batch.job.request_counts.completed == 0
    cluster.worker()
    assert batch.check() == {}


def test_a_commit_whose_reply_is_lost_counts_once(cluster):
    worker = cluster.worker(sabotage=("headrace.storage.postgres.transitions.shards:record", "lose-reply"))
    batch = Submitted.of(cluster, HALF_HELD)
    batch.reach(50)
    cluster.gate.touch()
    assert batch.check() == {}
    assert "The reply was lost" in worker.log.read_text()
    assert len(cluster.engine_runs()) == 100


def test_a_claim_whose_reply_is_lost_is_taken_again(cluster):
    worker = cluster.worker(sabotage=("headrace.storage.postgres.transitions.shards:claim", "lose-reply"))
    assert Submitted.of(cluster, numbered(10)).check() == {}
    assert worker.log.read_text().count("REPLY LOST") == 1
    assert cluster.db.all("SELECT fence FROM shards") == [(2,)]
    assert len(cluster.engine_runs()) == 10


@pytest.mark.parametrize("where", ["load_error", "core_error"])
def test_a_model_that_cannot_load_shows_its_error_on_the_job(cluster, where):
    worker = cluster.worker(options={where: "CUDA out of memory"})
    batch = Submitted.of(cluster, numbered(3))
    assert worker.child.wait(60) == 1
    until(lambda: "RuntimeError: CUDA out of memory" in (batch.job.waiting_reason or ""))
    cluster.worker()
    assert batch.check() == {}


def half_done_on_revision_one(cluster):
    first = cluster.worker()
    batch = Submitted.of(cluster, HALF_HELD)
    batch.reach(50)
    cluster.stop_roles([first])
    cluster.gate.touch()
    return batch


def test_a_job_stays_on_the_revision_that_it_began_with(cluster):
    batch = half_done_on_revision_one(cluster)
    cluster.ready(cluster.worker(options={"revision": "two"}))
    assert Submitted.of(cluster, ["another job"]).check() == {}
    assert (batch.job.waiting_code, batch.job.request_counts.completed) == ("other_revision", 50)
    cluster.worker()
    assert batch.check() == {}
    assert batch.job.raw["model_revision"] == "one"


def test_a_worker_holds_two_connections_and_can_exit_when_idle(cluster):
    url = cluster.env["HEADRACE_DATABASE_URL"].replace("//headrace:", "//lone:")
    password = cluster.services.db.engine.url.password
    cluster.db.all(f"CREATE ROLE lone LOGIN CONNECTION LIMIT 2 IN ROLE headrace PASSWORD '{password}'")
    batch = Submitted.of(cluster, numbered(3000))
    until(lambda: batch.job.status == "in_progress")
    worker = cluster.worker(idle_exit_seconds=2, database_url=url)
    assert batch.check() == {}
    assert worker.child.wait(30) == 0
    assert "unavailable" not in worker.log.read_text()


def test_cancel_keeps_finished_rows_and_frees_the_engine(cluster):
    cluster.worker(options={"batch_size": 25})
    batch = Submitted.of(cluster, HALF_HELD)
    batch.reach(30)
    until(lambda: cluster.db.one("SELECT max(in_flight) FROM workers")[0] == 50)
    done = batch.job.request_counts.completed
    cluster.client.cancel(batch.id)
    failures = batch.check("cancelled")
    assert set(failures.values()) == {"batch_cancelled"}
    assert 50 <= len(failures) <= 100 - done
    # The gate is still shut, so this runs only if the cancelled rows have left the engine.
    assert Submitted.of(cluster, numbered(20)).check(seconds=15) == {}


def test_cancel_needs_no_worker(cluster):
    worker = cluster.worker(lease_seconds=600)
    batch = Submitted.of(cluster, [*numbered(15), "WAIT"])
    until(lambda: leased(cluster))
    kill(worker)
    cluster.client.cancel(batch.id)
    assert batch.check("cancelled")["WAIT"] == "batch_cancelled"


@pytest.mark.parametrize(
    ("held_at", "reply", "ending", "cancelled_rows"),
    [
        ("shards:record", 200, "cancelled", 10),
        ("jobs:pass_on_finished", 200, "cancelled", 0),
        (None, 409, "completed", 0),
    ],
    ids=["answered", "recorded", "finalizing"],
)
def test_cancel_races_with_completion(cluster, held_at, reply, ending, cancelled_rows):
    batch = Submitted.of(cluster, numbered(10))
    until(lambda: batch.job.status == "in_progress")
    # Otherwise its reconciler would finish what the worker is held back from.
    kill(cluster.the_coordinator)
    worker = cluster.worker(sabotage=held_at and (f"headrace.storage.postgres.transitions.{held_at}", "stall"))
    until(lambda: "STALLED" in worker.log.read_text() if held_at else batch.job.status == "finalizing")
    assert cluster.http.post(f"/v1/batches/{batch.id}/cancel").status_code == reply
    cluster.gate.touch()
    # Its stalled call comes first, and must change nothing.
    cluster.stop_roles([worker])
    cluster.the_coordinator = cluster.coordinator()
    assert list(batch.check(ending).values()) == ["batch_cancelled"] * cancelled_rows


def test_a_retry_on_a_new_revision_says_so_and_one_of_vectors_waits_for_the_old(cluster):
    first = cluster.worker()
    spec = {"input": cluster.upload("text\nwhole\nWAIT"), "model": "fake", "prompt": "{{ text }}"}
    made = [cluster.client.create_job(**spec, task=task).id for task in ("generate", "embed")]
    until(lambda: all(cluster.client.job(job_id).request_counts.completed for job_id in made))
    for job_id in made:
        cluster.client.wait(cluster.client.cancel(job_id).id)
    cluster.stop_roles([first])
    cluster.gate.touch()
    cluster.worker(options={"revision": "two"})
    texts, vectors = (cluster.client.retry(job_id).id for job_id in made)

    assert cluster.client.wait(texts).raw["model_revision"] is None
    lines = cluster.http.get(f"/v1/jobs/{texts}/results").text.splitlines()
    assert [json.loads(line)["model_revision"] for line in lines] == ["one", "two"]
    until(lambda: cluster.client.job(vectors).waiting_code == "other_revision")
    cluster.worker()
    done = cluster.client.wait(vectors)
    assert (done.request_counts.completed, done.raw["model_revision"]) == (2, "one")
    assert done.raw["started_at"]


def test_a_job_says_that_its_model_is_gone_and_follows_it_to_a_new_name(cluster):
    batch = Submitted.of(cluster, ["ECHO"])
    until(lambda: batch.job.status == "in_progress")
    cluster.stop_roles([cluster.the_api, cluster.the_coordinator])
    renamed = {"engine": fake_engine.NAME}
    cluster.api(models={"renamed": renamed})
    assert batch.job.waiting_code == "model_removed"
    assert "aliases" in batch.job.waiting_reason

    models = {"renamed": renamed | {"aliases": ["fake"]}}
    cluster.coordinator(models=models)
    cluster.start("worker", models=models)
    assert batch.check() == {}
    (row,) = cluster.client.rows(batch.id)
    assert (batch.job.model, row["response"]["body"]["request"]["model"]) == ("renamed", "renamed")


def test_a_small_job_does_not_wait_for_the_shard_of_a_large_one(cluster):
    cluster.ready(cluster.worker(options={"seconds": 0.1, "batch_size": 1}))
    large = Submitted.of(cluster, numbered(4000))
    until(lambda: cluster.db.all("SELECT FROM shards WHERE status = 'leased' AND rows > 80"))
    assert Submitted.of(cluster, numbered(4, "small")).check() == {}
    assert not cluster.db.all("SELECT FROM shards WHERE job_id = :id AND status = 'done'", id=large.id)
