import pytest

from tests.support.batches import Submitted, numbered
from tests.support.cluster import until


@pytest.mark.parametrize("poison", ["KILL-ENGINE", "KILL-WORKER", "HANG-ENGINE"])
def test_only_the_row_that_takes_the_engine_down_fails(cluster, poison):
    total = "expired_leases_total" if poison == "KILL-WORKER" else "engine_restarts_total"
    before = cluster.metrics()[total]
    prompts = [*numbered(7), poison, *numbered(4, "after")]
    guilty, bystander = Submitted.of(cluster, prompts), Submitted.of(cluster, numbered(12, "other"))
    until(lambda: bystander.job.status == guilty.job.status == "in_progress")
    worker = cluster.worker(options={"seconds": 0.05}, stall_seconds=1)

    def expire_dead_leases_early():
        replaced = "worker_id < (SELECT max(id) FROM workers)"
        cluster.db.all(f"UPDATE shards SET lease_until = now() WHERE status = 'leased' AND {replaced}")

    assert guilty.check(meanwhile=expire_dead_leases_early) == {poison: "engine_crashed"}
    assert bystander.check() == {}
    (row,) = cluster.client.rows(guilty.id, error="any")
    assert "died or hung twice while it ran this row alone" in row["error"]
    # Two deaths isolate the row, and two more fail it.
    assert cluster.metrics()[total] - before >= 4
    assert worker.running


def test_a_row_that_hangs_times_out_beside_its_neighbours(cluster):
    worker = cluster.worker(row_timeout_seconds=2)
    batch = Submitted.of(cluster, [*numbered(20), "HANG-ROW"])
    assert batch.check() == {"HANG-ROW": "request_timeout"}
    assert "Restarting" not in worker.log.read_text()


def test_an_engines_own_exception_fails_one_row_and_logs_no_prompt(cluster):
    worker = cluster.worker()
    assert Submitted.of(cluster, ["fine", "RAISE my-diary"]).check() == {"RAISE my-diary": "engine_error"}
    assert "RuntimeError" in worker.log.read_text()
    assert "my-diary" not in cluster.logs()


def test_no_row_is_blamed_for_an_engine_that_fails_its_canary(cluster):
    worker = cluster.worker(options={"dies_on": ""})
    batch = Submitted.of(cluster, ["innocent"])
    until(lambda: cluster.db.one("SELECT max(strikes) FROM shards")[0] == 2)
    until(lambda: worker.log.read_text().count("Restarting") >= 5)
    cluster.stop_roles([worker])
    cluster.worker()
    assert batch.check() == {}


def test_a_row_that_hangs_in_a_shard_that_runs_alone_gives_the_worker_back(cluster):
    hung = Submitted.of(cluster, ["HANG-ROW", *numbered(15)])
    until(lambda: hung.job.status == "in_progress")
    cluster.db.all("UPDATE shards SET strikes = 2")
    worker = cluster.worker(stall_seconds=0.5)
    until(lambda: "Running a shard alone" in worker.log.read_text())
    assert Submitted.of(cluster, ["another job"]).check(seconds=30) == {}
    hung.reach(15)
    assert "Restarting" not in worker.log.read_text()
