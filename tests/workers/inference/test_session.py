import threading
from concurrent.futures import ThreadPoolExecutor

from headrace.storage.postgres.worker_rows import WorkerReport
from headrace.workers.inference.session import Ending, EngineSession
from tests.support.batches import Submitted, numbered
from tests.support.cluster import until
from tests.workers.inference.conftest import with_settings


def test_a_drained_session_finishes_what_it_holds_and_the_next_takes_the_rest(cluster, loop):
    options = {"gate": str(cluster.gate), "journal": str(cluster.journal), "batch_size": 8}
    services = with_settings(cluster.services, options=options, lease_seconds=600)
    worker = WorkerReport(id="worker", host="host", pid=1, model="fake")
    first, second = (EngineSession(services, loop, worker, {}) for _ in range(2))
    batch = Submitted.of(cluster, numbered(48, "WAIT"))
    until(lambda: batch.job.status == "in_progress")
    feeders = []

    def feed(loaded, feeder):
        feeders.append(feeder)
        threading.Thread(target=feeder.feed, daemon=True).start()

    with ThreadPoolExecutor(1) as pool:
        try:
            ending = pool.submit(first.run, feed)
            until(lambda: worker.in_flight == 16)
            first.drain()
            until(lambda: feeders[0].closed)
            cluster.gate.touch()
            assert ending.result(30) is Ending.DRAINED
            assert (batch.job.request_counts.completed, first.leases.all()) == (16, [])
            ending = pool.submit(second.run, feed)
            assert batch.check() == {}
        finally:
            first.stop()
            second.stop()
    assert ending.result() is Ending.STOPPED
    assert len(cluster.engine_runs()) == 48
