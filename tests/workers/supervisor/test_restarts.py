"""What the supervisor does when the process of a worker's only model ends."""

import psutil

from tests.support.batches import Submitted, numbered
from tests.support.cluster import until


def workers_of(cluster):
    return sorted(cluster.client.request("GET", "/workers")["data"], key=lambda worker: worker["id"])


def test_an_engine_that_dies_is_restarted_in_a_new_process_and_shown_as_a_restart(cluster):
    worker = cluster.ready(cluster.worker(options={"process_from_a_thread": True}))
    processes = psutil.Process(worker.child.pid).children(recursive=True)
    batch = Submitted.of(cluster, ["KILL-ENGINE"])
    first, second, *_ = until(lambda: len(shown := workers_of(cluster)) > 1 and shown)
    cluster.client.cancel(batch.id)
    assert (first["state"], first["replaced_by"], first["host"]) == ("stopped", second["id"], second["host"])
    assert (second["restarts"], second["last_error"]) == (1, "The fake engine died.")
    assert len(processes) == 3 and not any(process.is_running() for process in processes)


def test_a_process_that_is_killed_while_it_loads_is_a_failed_load(cluster):
    worker = cluster.worker(options={"dies_loading": True})
    assert worker.child.wait(60) == 1
    (shown,) = workers_of(cluster)
    assert shown["state"] == "failed" and "killed by SIGKILL. Memory may have run out." in shown["error"]


def test_a_stop_during_a_load_is_prompt_and_in_order(cluster):
    worker = cluster.worker(options={"slow_start": True})
    until(lambda: "STARTING" in worker.log.read_text())
    assert [shown["state"] for shown in workers_of(cluster)] == ["loading"]
    cluster.stop_roles([worker])
    assert (worker.child.poll(), [shown["state"] for shown in workers_of(cluster)]) == (0, ["stopped"])


def test_an_unexpected_error_ends_the_worker_and_loses_nothing(cluster):
    batch = Submitted.of(cluster, numbered(3))
    worker = cluster.worker(sabotage=("headrace.workers.inference.leases:Leases.record_due", "disk-full"))
    assert worker.child.wait(60) == 1
    assert worker.log.read_text().count("DISK FULL") == 1
    cluster.worker()
    assert batch.check() == {}
