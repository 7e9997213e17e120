"""This ends the package's chat worker, so it sorts last."""

from tests.local.test_stack import gone
from tests.support.cluster import kill, until
from tests.support.real import engine_processes


def test_no_engine_process_outlives_a_killed_worker(cluster):
    worker = cluster.workers["smol"]
    engine = engine_processes(worker)
    assert any("EngineCor" in process.name() for process in engine)
    kill(worker)
    until(lambda: gone(engine), 10)
