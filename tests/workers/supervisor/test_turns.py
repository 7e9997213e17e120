import re
import signal

import psutil
import pytest

from headrace.client import ApiError
from tests.support.batches import Submitted, lines_of, numbered
from tests.support.cluster import kill, until
from tests.support.fake_engine import NAME, answer_to

MODELS = {name: {"engine": NAME} for name in "abc"} | {
    name: {"base": "a", "adapter": name} for name in ("tuned", "other")
}


@pytest.fixture(scope="module")
def known(servers):
    """An api and a coordinator that know these models."""
    servers.stop_roles()
    servers.coordinator(models=MODELS)
    servers.api(models=MODELS)
    yield
    servers.stop_roles()


@pytest.fixture
def cluster(known, cluster):
    return cluster


def loads(worker):
    return re.findall(r"^LOADING (\w+)", worker.log.read_text(), re.MULTILINE)


def waiting(batch, code):
    return until(lambda: (job := batch.job).waiting_code == code and job.waiting_reason, what=code)


def planned(*batches):
    until(lambda: all(batch.job.status == "in_progress" for batch in batches))
    return batches


def descendants(worker):
    return psutil.Process(worker.child.pid).children(recursive=True)


def test_interleaved_jobs_cost_each_model_one_load_and_leave_no_process(cluster):
    batches = planned(*(Submitted.of(cluster, numbered(5, f"job {n}"), "bca"[n % 3]) for n in range(9)))
    worker = cluster.worker_of({name: {"process_from_a_thread": True} for name in "abc"})
    assert [batch.check() for batch in batches] == [{}] * 9
    assert loads(worker) == ["b", "c", "a"]
    # The last turn, its engine's process and multiprocessing's tracker.
    last = descendants(worker)
    assert len(last) == 3
    (shown,) = cluster.client.request("GET", "/workers")["data"]
    states = {name: model["state"] for name, model in shown["models"].items()}
    assert (shown["model"], states) == ("a", {"a": "ready", "b": "standby", "c": "standby"})
    assert (cluster.metrics("b")["workers_standby"], cluster.metrics("a")["workers_ready"]) == (1, 1)
    cluster.stop_roles([worker])
    assert (worker.child.poll(), [process for process in last if process.is_running()]) == (0, [])
    assert cluster.client.request("GET", "/workers")["data"][0]["state"] == "stopped"


def test_a_turn_has_a_limit_and_a_waiting_job_says_whose_it_is(cluster):
    worker = cluster.worker_of({"a": {"batch_size": 1, "seconds": 0.05}, "b": {}}, turn_seconds=2)
    long = Submitted.of(cluster, numbered(2000), "a")
    long.reach(1)
    short = Submitted.of(cluster, numbered(3, "short"), "b", owner="another")
    assert waiting(short, "other_turn") == "It is the turn of 'a'. The model 'b' waits for its own."
    assert short.check() == {}
    long.reach(long.job.request_counts.completed + 1)
    assert (loads(worker), long.job.status) == (["a", "b", "a"], "in_progress")


def test_rows_that_outlast_a_turn_are_handed_back_with_no_blame(cluster):
    worker = cluster.worker_of({"a": {}, "b": {}}, turn_seconds=0.5)
    held = Submitted.of(cluster, numbered(4, "WAIT"), "a")
    until(lambda: held.job.raw["started_at"])
    assert Submitted.of(cluster, numbered(3), "b").check() == {}
    assert "what is unfinished is handed back" in worker.log.read_text()
    cluster.gate.touch()
    assert held.check() == {}
    assert cluster.db.one("SELECT sum(strikes) FROM shards")[0] == 0


def test_only_one_worker_of_a_fleet_changes_to_a_new_model(cluster):
    held = Submitted.of(cluster, numbered(400, "WAIT"), "a")
    planned(held)
    slow = {"batch_size": 1, "seconds": 0.01}
    workers = [cluster.worker_of({"a": slow, "b": slow | {"gate": "/nonexistent"}}) for _ in range(2)]
    until(lambda: all(loads(worker) for worker in workers))
    other = Submitted.of(cluster, numbered(400, "WAIT"), "b")
    until(lambda: cluster.db.all("SELECT FROM workers WHERE next_model = 'b'"))
    assert waiting(other, "other_turn").endswith("The model 'b' is next.")
    cluster.gate.touch()
    until(lambda: other.job.raw["started_at"])
    assert (sorted(map(loads, workers)), held.job.status) == ([["a"], ["a", "b"]], "in_progress")


@pytest.mark.parametrize(
    ("fault", "words"),
    [({"load_error": "No such\0weights."}, "No such weights."), ({"dies_loading": True}, "killed by SIGKILL")],
)
def test_a_model_that_cannot_load_holds_up_no_other_and_is_tried_again(cluster, fault, words):
    stuck, other = planned(Submitted.of(cluster, numbered(3), "a"), Submitted.of(cluster, numbered(3), "b"))
    worker = cluster.worker_of({"a": fault, "b": {}})
    assert other.check() == {}
    assert words in waiting(stuck, "load_failed")
    until(lambda: loads(worker)[:3] == ["a", "b", "a"])
    assert worker.running


def test_a_load_that_hangs_holds_up_no_other(cluster):
    stuck, other = planned(Submitted.of(cluster, numbered(3), "a"), Submitted.of(cluster, numbered(3), "b"))
    worker = cluster.worker_of({"a": {"slow_start": True}, "b": {}}, turn_seconds=0.5)
    assert other.check() == {}
    cluster.gate.touch()
    assert stuck.check() == {}
    assert loads(worker)[:2] == ["a", "b"]


def test_a_worker_whose_models_all_fail_says_so_and_exits(cluster):
    worker = cluster.worker_of({name: {"load_error": f"No {name}."} for name in "ab"})
    assert worker.child.wait(60) == 1
    assert waiting(Submitted.of(cluster, numbered(1), "b"), "load_failed").endswith("No b.")


def test_a_worker_that_is_killed_during_a_change_loses_nothing(cluster):
    first, second = planned(Submitted.of(cluster, numbered(40), "a"), Submitted.of(cluster, numbered(40, "b"), "b"))
    worker = cluster.worker_of({"a": {}, "b": {"slow_start": True}})
    until(lambda: "STARTING" in worker.log.read_text())
    turn = descendants(worker)
    kill(worker)
    assert loads(worker) == ["a", "b"] and not psutil.wait_procs(turn, 10)[1]
    successor = cluster.worker_of({"a": {}, "b": {}}, idle_exit_seconds=1)
    assert (first.check(), second.check(), len(cluster.engine_runs())) == ({}, {}, 80)
    assert (successor.child.wait(60), loads(successor)) == (0, ["b"])


def test_a_turn_that_is_killed_is_followed_by_another(cluster):
    worker = cluster.worker_of({"a": {}, "b": {}})
    batch = Submitted.of(cluster, numbered(4, "WAIT"), "a")
    until(lambda: batch.job.raw["started_at"])
    descendants(worker)[0].send_signal(signal.SIGKILL)
    cluster.gate.touch()
    assert batch.check() == {}
    assert "A turn's process was killed by SIGKILL." in worker.log.read_text()


def test_a_job_pinned_to_other_weights_causes_one_load_and_no_more(cluster):
    (stranded,) = planned(Submitted.of(cluster, numbered(3), "a"))
    cluster.db.all("UPDATE jobs SET pin = '{}', started_at = now()")
    worker = cluster.worker_of({"a": {}, "b": {}})
    cluster.ready(worker)
    for _ in range(2):
        assert Submitted.of(cluster, numbered(3), "b").check() == {}
    assert waiting(stranded, "other_revision") and loads(worker) == ["a", "b"]


def test_adapters_share_their_bases_engine_and_run_in_runs(cluster):
    names = ("a", "tuned", "other")
    batches = planned(*(Submitted.of(cluster, numbered(128, name), name) for name in names))
    adapters = {name: MODELS[name] for name in names[1:]}
    worker = cluster.worker_of({"a": {"batch_size": 32}, **adapters})
    assert [batch.check() for batch in batches] == [{}] * 3
    assert [batch.job.raw["model_revision"] for batch in batches] == ["one", "one+tuned", "one+other"]
    for name, batch in zip(names, batches, strict=True):
        lines = lines_of(cluster, cluster.openai.batches.retrieve(batch.id).output_file_id)
        assert {line["response"]["body"]["model"] for line in lines} == {name}
    whose = {answer_to(prompt): name for name, batch in zip(names, batches, strict=True) for prompt in batch.prompts}
    assert [whose[answer] for answer in cluster.engine_runs()] == [name for name in names for _ in range(64)] * 2
    assert loads(worker) == ["a"]


def test_an_adapter_that_is_broken_or_changed_holds_up_only_its_own_jobs(cluster):
    worker = cluster.worker_of({"a": {}, "tuned": MODELS["tuned"], "other": {"base": "a", "adapter": "broken"}})
    broken, begun = (Submitted.of(cluster, numbered(3, "WAIT"), name) for name in ("other", "tuned"))
    assert waiting(broken, "load_failed").endswith("The weights are torn.")
    until(lambda: begun.job.raw["started_at"])
    cluster.stop_roles([worker])
    cluster.gate.touch()
    cluster.worker_of({"a": {}, "tuned": {"base": "a", "adapter": "retrained"}})
    assert Submitted.of(cluster, numbered(3), "tuned").check() == {}
    assert waiting(begun, "other_revision")


def test_a_job_of_the_wrong_kind_is_refused_and_can_be_retried_on_another_model(cluster):
    (batch,) = planned(Submitted.of(cluster, numbered(40), "b"))
    cluster.worker_of({"a": {}, "b": {"kinds": ["/v1/embeddings"]}})
    job = cluster.client.wait(batch.id)
    assert (job.status, job.errors[0].code, cluster.engine_runs()) == ("failed", "wrong_kind", [])
    assert cluster.openai.batches.retrieve(job.id).failed_at and list(cluster.client.rows(job.id)) == []
    with pytest.raises(ApiError, match=r"It serves /v1/embeddings \(the task embed\)"):
        cluster.client.retry(job.id)
    assert Submitted(cluster, batch.prompts, cluster.client.retry(job.id, model="a").id).check() == {}
