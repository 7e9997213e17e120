"""`Client.local`. A start takes seconds, so one story covers most of it."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pyarrow as pa
import pytest

from headrace.base.settings import Settings
from headrace.client import Client, Misconfigured
from headrace.local.home import home
from headrace.local.stack import private
from tests.local.test_stack import gone
from tests.support import fake_engine
from tests.support.cluster import ROOT, until

MODELS = ("good", "broken", "dying")
TEXTS = ["go", "WAIT"]
SCRIPT = f"""
import pyarrow as pa
from concurrent.futures import ThreadPoolExecutor
from headrace.client import Client

with ThreadPoolExecutor(1) as thread:
    client = thread.submit(Client.local, *{MODELS}).result()
for _ in range(2):
    try:
        client.run(pa.table({{"text": {TEXTS}}}), model="good", prompt="{{{{ text }}}}")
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


def test_a_private_service_outlasts_ctrl_c_resumes_after_a_kill_and_leaves_nothing(environment, tmp_path):
    journal = tmp_path / "journal"
    with subprocess.Popen([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, start_new_session=True) as script:
        try:
            until(lambda: journal.exists() and journal.read_text())
            killed = psutil.Process(script.pid).children(recursive=True)
            os.killpg(script.pid, signal.SIGINT)
            job_id = script.stdout.readline().decode().strip()
        finally:
            script.kill()
    # At once, while the first service is still stopping.
    with Client.local(*MODELS) as client:
        assert len(killed) > 8 and gone(killed)
        (tmp_path / "gate").touch()
        folder = client._calls.parent
        table = pa.table({"text": TEXTS})
        result = client.run(table, model="good", prompt="{{ text }}")
        assert client.last_job.id == job_id
        assert result["output"].to_pylist() == list(map(fake_engine.answer_to, TEXTS))
        assert sorted(journal.read_text().split()) == sorted(result["output"].to_pylist())
        for model, cause in (("broken", "RuntimeError: No such weights"), ("dying", "Its worker keeps dying")):
            with pytest.raises(Misconfigured, match=f"The model '{model}' could not be loaded. {cause}"):
                client.run(table, model=model, prompt="{{ text }}")
        service = psutil.Process(client._service._process.pid)
        family = [service, *service.children(recursive=True)]
    assert gone(family) and not folder.exists()


def test_without_vllm_the_error_names_setup(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_HOME", str(tmp_path))
    with pytest.raises(Misconfigured, match=r"did not start. vLLM is not installed.*Run `headrace setup`"):
        Client.local("org/model")
    assert list((home() / "private").iterdir()) == []


def test_each_service_has_its_own_folder_and_unfinished_work_is_kept_however_long(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_HOME", str(tmp_path))

    def folder_for(model):
        return private.private_folder(Settings(models={model: {}}), os.getpid())

    with folder_for("a") as first, folder_for("a") as second:
        second.has_unfinished_work = True
    assert not first.path.exists() and second.path.exists()
    long_ago = time.time() - 400 * 86400
    os.utime(second.path / "caller.json", (long_ago, long_ago))
    with folder_for("b"), folder_for("a") as resumed:
        assert second.path.exists() and resumed.path == second.path
