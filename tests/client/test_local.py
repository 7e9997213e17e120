"""`Client.local`. A start takes seconds, so one story covers most of it."""

import json
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pyarrow as pa
import pytest

from headrace.base.settings import Settings
from headrace.client import Client, JobWarning, Misconfigured
from headrace.client.client import PrivateClient
from headrace.local.home import home
from headrace.local.stack.folders import private_folder
from headrace.local.stack.stored import jobs_to_keep
from tests.local.test_stack import gone
from tests.support import fake_engine
from tests.support.cluster import ROOT, until

MODELS = ("good", "broken", "dying")
TEXTS = ["go", "WAIT"]
ASK = {"prompt": "{{ text }}"}
THREE = pa.table({"text": ["a", "b", "c"]})
SCRIPT = f"""
import pyarrow as pa
from concurrent.futures import ThreadPoolExecutor
from headrace.client import Client

with ThreadPoolExecutor(1) as thread:
    client = thread.submit(Client.local, "good").result()
for _ in range(2):
    try:
        client.run(pa.table({{"text": {TEXTS}}}), prompt="{{{{ text }}}}")
    except KeyboardInterrupt:
        print(client.job(client.last_job).id, flush=True)
"""


@pytest.fixture
def environment(tmp_path, monkeypatch):
    """As in a shell that has loaded another service's env file."""
    files = {name: str(tmp_path / name) for name in ("gate", "journal")}
    options = (files, {"load_error": "No such weights"}, {"dies_loading": True})
    models = {
        name: {"engine": fake_engine.NAME, "source": str(tmp_path), "options": each}
        for name, each in zip(MODELS, options, strict=True)
    }
    monkeypatch.setenv("HEADRACE_MODELS", json.dumps(models))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("HEADRACE_URL", "not a URL")
    monkeypatch.setenv("HEADRACE_DATABASE_URL", "not a database")


def test_a_private_service_keeps_work_through_a_close_ctrl_c_and_a_kill_and_then_leaves_nothing(environment, tmp_path):
    journal = tmp_path / "journal"
    with Client.local("good") as client:
        folder = client._service.checkpoints.parent
        unfetched = client.wait(client.create_job(input=pa.table({"text": ["unfetched"]}), **ASK))
        with pytest.warns(JobWarning) as caught:
            assert client.run(THREE, **ASK, max_total_tokens=1)["output"].null_count == 2
        assert "Make the same call again to go on" in str(caught[0].message)
    with subprocess.Popen([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, start_new_session=True) as script:
        try:
            until(lambda: fake_engine.answer_to("go") in journal.read_text())
            killed = psutil.Process(script.pid).children(recursive=True)
            os.killpg(script.pid, signal.SIGINT)
            job_id = script.stdout.readline().decode().strip()
        finally:
            script.kill()
    # At once, while the first service is still stopping.
    with Client.local("good") as client:
        assert len(killed) > 6 and gone(killed)
        (tmp_path / "gate").touch()
        table = pa.table({"text": TEXTS})
        result = client.run(table, **ASK)
        assert client.last_job.id == job_id
        assert result["output"].to_pylist() == list(map(fake_engine.answer_to, TEXTS))
        assert client.results(unfetched.id)["output"].to_pylist() == [fake_engine.answer_to("unfetched")]
        assert client.run(THREE, **ASK)["output"].to_pylist() == list(map(fake_engine.answer_to, "abc"))
        assert sorted(journal.read_text().split()) == sorted(map(fake_engine.answer_to, [*TEXTS, *"abc", "unfetched"]))
        service = psutil.Process(client._service._process.pid)
        family = [service, *service.children(recursive=True)]
    assert gone(family) and not folder.exists()


def test_a_model_that_cannot_load_raises_and_leaves_nothing(environment):
    with Client.local("broken", "dying") as client:
        for model, cause in (("broken", "RuntimeError: No such weights"), ("dying", ".*killed by SIGKILL")):
            with pytest.raises(Misconfigured, match=f"The model '{model}' could not be loaded. {cause}"):
                client.run(THREE, model=model, **ASK)
    assert not client._service.checkpoints.parent.exists()


def test_without_vllm_the_error_names_setup(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_HOME", str(tmp_path))
    with pytest.raises(Misconfigured, match=r"did not start. vLLM is not installed.*Run `headrace setup`"):
        Client.local("org/model")
    assert list((home() / "private").iterdir()) == []


def test_each_service_has_its_own_folder_and_unfinished_work_is_kept_however_long(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_HOME", str(tmp_path))

    def folder_for(model, **vllm):
        return private_folder(Settings(models={model: {}}), os.getpid(), None, vllm)

    with folder_for("a") as first, folder_for("a") as second, folder_for("a") as third:
        second.is_kept = third.is_kept = True
    assert not first.path.exists()
    # As release c24d957 names a folder, and notes its caller.
    assert second.path.name == "e5f165ac028cbf93-2"
    (second.path / "caller.json").write_text('{"pid": 1, "command": ["/", "python", "other.py"]}')
    os.utime(second.path / "caller.json", (0, 0))
    with folder_for("b"), folder_for("a") as latest, folder_for("a") as older:
        assert (latest.path, older.path) == (third.path, second.path)
    with folder_for("a", quantization="fp8") as other_weights, folder_for("a", max_model_len=8) as tuned:
        assert tuned.path.name == first.path.name != other_weights.path.name


def test_a_job_keeps_the_folder_until_its_answers_are_handed_over(client, cluster):
    def created(table=THREE, **fields):
        return client.create_job(input=table, **{"model": "fake", "prompt": "{{ text }}"} | fields)

    held = pa.table({"text": TEXTS})
    jobs = {
        "running": created(held),
        "cancelled with answers": created(held),
        "cancelled with none": created(model="idle"),
        "unfetched": created(),
        "fetched": created(),
        "at its budget": created(max_total_tokens=1),
        "retried": created(max_total_tokens=1),
    }
    jobs["in a bucket"] = cluster.client.create_job(
        input=THREE, model="fake", prompt="{{ text }}", output={"uri": "s3://lake/shared/handed-over/"}
    )
    until(lambda: client.job(jobs["cancelled with answers"]).request_counts.completed)
    client.cancel(jobs["cancelled with answers"])
    client.cancel(jobs["cancelled with none"])
    for name in jobs.keys() - {"running"}:
        cluster.client.wait(jobs[name])
    jobs["retry"] = client.wait(client.retry(jobs["retried"], max_total_tokens=0))
    kept = jobs_to_keep(cluster.env["HEADRACE_DATABASE_URL"], [jobs["fetched"].id, jobs["at its budget"].id])
    assert {name for name, job in jobs.items() if job.id in kept} == {
        "running",
        "cancelled with answers",
        "unfetched",
        "at its budget",
        "retry",
    }


@pytest.mark.parametrize(
    ("limits", "name"),
    [({}, "3ffd7aa77c35aa77799971a211430db9"), ({"max_total_tokens": 99}, "a96be2c8fb4ec05c106f181426534b8c")],
)
def test_a_call_that_a_release_left_is_resumed(client, cluster, tmp_path, limits, name):
    fields = {"model": "fake", "prompt": "{{ text }}", **limits}
    job = client.create_job(input=THREE, **fields)
    (tmp_path / "calls").mkdir()
    (tmp_path / f"calls/{name}-0").write_text(
        f'\n{{"key": "k", "file_id": null, "job_id": "{job.id}"}}\n{{"key": "k", "fi'
    )
    with private_client(client, tmp_path) as private:
        private.run("s3://lake/in.csv", **fields)
    assert private.last_job.id == job.id and list((tmp_path / "calls").iterdir()) == []


def test_new_limits_lose_no_answer_even_if_the_call_is_interrupted_as_it_cancels(client, cluster, tmp_path):
    def interrupt_once_answered(job, _):
        until(lambda: client.job(job).request_counts.completed)
        raise KeyboardInterrupt

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    table, fields = pa.table({"text": TEXTS}), {"model": "fake", "prompt": "{{ text }}"}
    for limits, method, stand_in in (
        ({}, "wait", interrupt_once_answered),
        ({"completion_window": "1h"}, "retry", interrupt),
    ):
        with private_client(client, tmp_path) as private, pytest.raises(KeyboardInterrupt):
            setattr(private, method, stand_in)
            private.run(table, **fields, **limits)
    (first,) = client.jobs()
    assert first.status == "cancelled"
    cluster.gate.touch()
    with private_client(client, tmp_path) as private:
        assert private.run(table, **fields)["output"].null_count == 0
    assert private.last_job.raw["retry_of"] == first.id
    assert cluster.engine_runs().count(fake_engine.answer_to("go")) == 1


def private_client(client, folder):
    """As `Client.local` returns, but on the shared service."""
    url, api_key = client._identity
    nothing = dict.fromkeys(("check", "stop", "load_failure", "mark_fetched", "tell_news"), lambda *_: None)
    return PrivateClient(SimpleNamespace(url=url, api_key=api_key, checkpoints=folder / "calls", **nothing))
