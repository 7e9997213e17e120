"""Why a job is said to wait, when its workers disagree."""

from headrace.api.services.waiting import wait_of
from headrace.jobs.outcomes.tally import Tally
from headrace.jobs.waits import Wait
from headrace.storage.postgres import catalog, fleet, replicas
from headrace.storage.postgres.keys import OPERATOR
from headrace.storage.postgres.progress import Progress
from headrace.storage.postgres.worker_rows import WorkerReport
from tests.support.planned import planned_job

DOWN = Wait("storage_unavailable", "S3 is down.")


def test_one_workers_fault_is_not_told_of_a_job_that_another_is_running(servers, db):
    job = catalog.get(db, OPERATOR, planned_job(db, 2))
    for name, waits in {"killed": {job.id: DOWN}, "new": None}.items():
        fleet.report(db, WorkerReport(id=name, host="host", pid=1, model="fake", state="ready", waits=waits), 60)
    workers = replicas.by_model(fleet.recent(db))["fake"]
    db.all("DELETE FROM workers")
    stuck, moving = Progress(Tally(), leased=1), Progress(Tally(), leased=2, rows_per_second=5)
    assert [wait_of(job, live, workers, servers.services.settings) for live in (stuck, moving)] == [DOWN, None]
