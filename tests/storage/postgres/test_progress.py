"""A job's speed, with its past moved back in place of waiting."""

import pytest

from headrace.jobs.outcomes.tally import Tally
from headrace.storage.postgres import catalog, fleet, progress
from headrace.storage.postgres.keys import OPERATOR
from headrace.storage.postgres.transitions import shards
from headrace.storage.postgres.worker_rows import WorkerReport
from tests.support.planned import age, planned_job


def run_shards(db, job_id, count, seconds, worker="worker_1"):
    """Each has 100 rows, and takes so long."""
    for _ in range(count):
        lease = shards.claim(db, "fake", "pin", worker, 600).lease
        age(db, job_id, seconds)
        assert shards.record(db, lease, 0, "segment", 1, Tally(completed=100))


def progress_of(db, job_id):
    return progress.of_jobs(db, [catalog.get(db, OPERATOR, job_id)])[job_id]


def test_a_job_that_stalls_has_no_speed_and_its_pause_does_not_slow_it_afterwards(db):
    job_id = planned_job(db, 20, rows=100)
    run_shards(db, job_id, 6, 5)
    assert progress_of(db, job_id).rows_per_second == pytest.approx(20, rel=0.15)
    age(db, job_id, 20)
    stalled = progress_of(db, job_id)
    assert (stalled.rows_per_second, stalled.stalled_seconds) == (None, pytest.approx(20, abs=5))
    age(db, job_id, 600)
    run_shards(db, job_id, 2, 10)
    resumed = progress_of(db, job_id)
    assert (resumed.rows_per_second, resumed.stalled_seconds) == (pytest.approx(10, rel=0.15), None)


def test_a_job_whose_rows_come_in_slow_bursts_is_not_stalled_between_them(db):
    job_id = planned_job(db, 20, rows=100)
    run_shards(db, job_id, 3, 50)
    age(db, job_id, 45)
    between = progress_of(db, job_id)
    assert (between.rows_per_second, between.stalled_seconds) == (pytest.approx(100 / 60), None)


@pytest.fixture
def heartbeat(db):
    yield lambda name: fleet.report(db, WorkerReport(id=name, host="host", pid=1, model="fake", state="ready"), 600)
    db.all("DELETE FROM workers")


@pytest.mark.parametrize("down_seconds", [5, 50])
@pytest.mark.parametrize("was_killed", [False, True])
def test_the_time_that_a_worker_was_down_is_left_out(db, heartbeat, down_seconds, was_killed):
    job_id = planned_job(db, 20, rows=100)
    heartbeat("worker_1")
    run_shards(db, job_id, 4, 5)
    if was_killed:
        assert shards.claim(db, "fake", "pin", "worker_1", 600)
    age(db, job_id, down_seconds)
    heartbeat("worker_2")
    run_shards(db, job_id, 1, 5, "worker_2")
    age(db, job_id, 4)
    assert progress_of(db, job_id).rows_per_second == pytest.approx(20, rel=0.1)


def test_the_time_between_a_jobs_turns_counts(db, heartbeat):
    job_id = planned_job(db, 20, rows=100)
    heartbeat("worker_1")
    for _ in range(4):
        age(db, job_id, 16)
        run_shards(db, job_id, 1, 5)
    assert progress_of(db, job_id).rows_per_second == pytest.approx(5, rel=0.1)


def test_a_worker_that_joins_another_keeps_the_speed_that_was_measured(db, heartbeat):
    job_id = planned_job(db, 20, rows=100)
    heartbeat("worker_1")
    slow = shards.claim(db, "fake", "pin", "worker_1", 600).lease
    age(db, job_id, 50)
    heartbeat("worker_2")
    heartbeat("worker_1")
    assert shards.claim(db, "fake", "pin", "worker_2", 600)
    assert shards.record(db, slow, 0, "segment", 1, Tally(completed=100))
    assert progress_of(db, job_id).rows_per_second == pytest.approx(2, rel=0.1)
