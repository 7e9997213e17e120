"""How a coordinator shares its threads, and what a job is told while it waits for one."""

import pytest

from headrace.jobs.waits import Wait
from headrace.storage.postgres.transitions import jobs
from headrace.workers.coordinator.attempts import Attempts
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


def test_a_long_planning_stops_telling_of_a_fault_that_is_over(cluster):
    kill(cluster.the_coordinator)
    cluster.coordinator(sabotage=("headrace.formats.text:Text.json_lines", "disk-full"))
    batch = Submitted.of(cluster, ["row"], pack=expanding)
    until(lambda: batch.job.waiting_code == "scratch_full")
    cluster.gate.touch()
    until(lambda: batch.job.waiting_code is None)
    assert batch.job.status == "validating"
    cluster.client.cancel(batch.id)


FULL = Wait("scratch_full", "Full.")


@pytest.fixture
def postponed(cluster):
    """A job that met a full disk, and has no coordinator."""
    kill(cluster.the_coordinator)
    batch = Submitted.of(cluster, ["row"])
    jobs.postpone(cluster.db, jobs.claim(cluster.db, 60), 0, wait=FULL)
    assert batch.job.waiting_code == FULL.code
    return batch


def test_a_fault_that_comes_late_in_every_try_is_told_until_a_try_gets_further(cluster, postponed):
    attempts = Attempts(cluster.db, 60)

    def code_after(attempt, more_seconds):
        attempt.began_at -= more_seconds
        attempts.check(attempt)
        attempts.renew()
        return postponed.job.waiting_code

    first = attempts.begin()
    assert code_after(first, 100) is None
    jobs.postpone(cluster.db, first.job, 0, wait=FULL)
    attempts.end(first)
    second = attempts.begin()
    assert (code_after(second, 100), code_after(second, 100)) == (FULL.code, None)


def test_a_fault_that_no_coordinator_has_checked_lately_is_not_told(cluster, postponed):
    cluster.db.all("UPDATE jobs SET lease_until = now() - interval '1 min', created_at = now() - interval '2 min'")
    assert postponed.job.waiting_code == "no_coordinator"
    assert jobs.claim(cluster.db, 60).wait is None
