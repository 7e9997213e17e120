"""The end of the engine contract. These end the package's chat worker, so they sort last."""

from headrace.local.install.builds import CPU_VERSION
from tests.engine import test_vllm_deaths
from tests.support.batches import outcome
from tests.support.cluster import until
from tests.support.real import chat, engine_processes, shortcuts_of, submit


def test_a_job_completes_though_vllms_core_is_killed(cluster):
    worker = cluster.workers["smol"]
    # The last is still running when the first are recorded.
    lengths = [1, 2, 250] if cluster.version == CPU_VERSION else [1, 2, 40]
    batch = submit(cluster, [chat(str(n), max_tokens=n, ignore_eos=True, temperature=0) for n in lengths])
    until(lambda: cluster.client.job(batch.id).request_counts.completed)
    (core,) = (process for process in engine_processes(worker) if "EngineCor" in process.name())
    core.kill()
    batch, output, errors = outcome(cluster, batch.id, seconds=240)
    assert errors == []
    assert [line["response"]["body"]["usage"]["completion_tokens"] for line in output] == lengths
    assert "Restarting the engine" in worker.log.read_text()
    assert shortcuts_of(cluster.client, "smol")["labels"]["state"] == "on"


test_no_engine_process_outlives_a_killed_worker = test_vllm_deaths.test_no_engine_process_outlives_a_killed_worker
