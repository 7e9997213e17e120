"""These end the package's chat worker, so they sort last."""

from tests.engine.conftest import engine_processes
from tests.engine.test_endpoints import chat, submit
from tests.faults.test_private_stack import gone
from tests.support.batches import outcome
from tests.support.cluster import kill, until


def test_a_job_completes_though_vllms_core_is_killed(cluster):
    worker = cluster.workers["smol"]
    batch = submit(cluster, [chat(str(n), f"Count from {n}.", max_tokens=8 + n, ignore_eos=True) for n in range(48)])
    until(lambda: cluster.client.job(batch.id).request_counts.completed)
    (core,) = (process for process in engine_processes(worker) if "EngineCor" in process.name())
    core.kill()
    batch, output, errors = outcome(cluster, batch.id, seconds=240)
    assert errors == []
    assert [line["response"]["body"]["usage"]["completion_tokens"] for line in output] == list(range(8, 56))
    assert "Restarting the engine" in worker.log.read_text()


def test_no_engine_process_outlives_a_killed_worker(cluster):
    worker = cluster.workers["smol"]
    engine = engine_processes(worker)
    assert any("EngineCor" in process.name() for process in engine)
    kill(worker)
    until(lambda: gone(engine), 10)
