"""How a coordinator shares its threads, and what a job is told while it waits for one."""

from tests.support.batches import Submitted, expanding, numbered
from tests.support.cluster import kill, until
from tests.workers.coordinator.starts import coordinator_with


def test_inputs_that_expand_hold_up_no_small_job_and_stop_when_cancelled(cluster):
    kill(cluster.the_coordinator)
    coordinator = coordinator_with(cluster, "attempts", _QUICK_CPU_SECONDS=0.5)
    cluster.worker()
    large = [Submitted.of(cluster, ["row"], pack=expanding) for _ in range(4)]
    assert Submitted.of(cluster, ["bob's"], owner="bob").check(seconds=30) == {}
    until(lambda: "gave way" in coordinator.log.read_text())
    assert Submitted.of(cluster, ["the same owner's"]).check(seconds=30) == {}
    assert {batch.job.status for batch in large} == {"validating"}

    for batch in large:
        cluster.client.cancel(batch.id)
    until(lambda: {batch.job.status for batch in large} == {"cancelled"}, 20)
    assert all("cancelled before its input was read" in batch.job.errors[0].message for batch in large)


def test_an_owner_with_both_large_threads_gives_one_to_another_owner(cluster):
    kill(cluster.the_coordinator)
    anas = [Submitted.of(cluster, ["row"], owner="ana", pack=expanding) for _ in range(3)]
    bobs = Submitted.of(cluster, ["row"], owner="bob")
    cluster.db.all("UPDATE jobs SET work_bytes = 1e12, created_at = now() - interval '1 min'")
    hold = "UPDATE jobs SET lease_until = now() + make_interval(secs => :seconds) WHERE owner = 'bob'"
    cluster.db.all(hold, seconds=600)
    planner = cluster.coordinator()
    until(lambda: planner.log.read_text().count("Planning started") == 2)
    cluster.db.all(hold, seconds=0)
    until(lambda: bobs.job.status == "in_progress", 30)
    assert [line for line in planner.log.open() if anas[1].id in line and "gave way" in line]
    assert {batch.job.status for batch in anas} == {"validating"}


def test_a_job_says_that_the_scratch_disk_is_full_and_goes_on_when_it_is_not(cluster):
    kill(cluster.the_coordinator)
    cluster.coordinator(sabotage=("headrace.formats.sorting:Sorter.add_run", "disk-full"))
    batch = Submitted.of(cluster, numbered(5))
    until(lambda: batch.job.waiting_code == "scratch_full")
    assert "scratch_dir" in batch.job.waiting_reason
    cluster.gate.touch()
    until(lambda: batch.job.status == "in_progress")
    assert batch.job.waiting_code == "no_worker"
