"""`headrace up` and `headrace run`, each with its own servers."""

import json
import re
import signal
import stat
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import psutil
import pytest

from headrace.client import Client
from headrace.local.home import read_env
from headrace.local.stack.process import free_port
from tests.local.conftest import PROMPTS
from tests.support import fake_engine
from tests.support.batches import text_of
from tests.support.cluster import HEADRACE, ROOT, kill, until
from tests.support.forks import ForkedProcess


@contextmanager
def command(folder, *arguments, **env):
    log = folder / f"{len(list(folder.iterdir()))}.log"
    process = ForkedProcess("headrace", [*HEADRACE, *arguments], log, {"PYTHONPATH": str(ROOT), **env})
    process.start()
    try:
        yield process
    finally:
        process.stop()


def family(process):
    return psutil.Process(process.child.pid).children(recursive=True)


def gone(processes):
    def lives(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return not any(map(lives, processes))


def check_results(folder):
    lines = [json.loads(line) for line in (folder / "out.jsonl").read_text().splitlines()]
    assert [text_of(line) for line in lines] == [fake_engine.answer_to(prompt) for prompt in PROMPTS]
    assert len((folder.parent / "journal").read_text().split()) == len(PROMPTS)


def test_up_is_private_resumes_after_a_kill_and_leaves_nothing(folder):
    port = free_port()
    arguments = ("up", "--data-dir", "data", "--port", str(port))

    def healthy():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).status_code == 200

    with command(folder, *arguments) as up:
        up.wait_until(healthy)
        env = read_env(folder / "data/env")
        assert stat.S_IMODE((folder / "data/env").stat().st_mode) == 0o600
        client = Client(env["HEADRACE_URL"], env["HEADRACE_API_KEY"])
        job = client.create_batch(client.upload(folder / "in.jsonl"))
        until(lambda: client.job(job.id).request_counts.completed == 30)
        children = family(up)
        pids = {child.pid for child in children}
        listening = [c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN" and c.pid in pids]
        assert listening == ["127.0.0.1"] * 5
        with command(folder, "up", "--data-dir", "data") as second:
            assert second.child.wait(30) == 1
            assert "Another Headrace is running" in second.last_words()
        kill(up)
        until(lambda: gone(children))
    (folder.parent / "gate").touch()
    # As a shell that has loaded the env file would start it.
    with command(folder, *arguments, **env) as up:
        up.wait_until(healthy)
        assert client.wait(job.id).status == "completed"
        client.download(job.id, folder / "out.jsonl")
        (api,) = (child for child in psutil.Process(up.child.pid).children() if "api" in child.cmdline())
        api.kill()
        until(lambda: gone([api]) and healthy())
        children = family(up)
        up.send(signal.SIGINT)
        assert up.child.wait(30) == 0
        assert gone(children)
        assert env["HEADRACE_API_KEY"] not in up.log.read_text()
    check_results(folder)


class Healthy(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()


def test_up_announces_nothing_if_another_program_takes_its_port_as_it_starts(folder):
    # Bound and not yet listening, as a second `up` is while its servers start.
    with HTTPServer(("127.0.0.1", 0), Healthy, bind_and_activate=False) as other:
        other.server_bind()
        with command(folder, "up", "--data-dir", "data", "--port", str(other.server_port)) as up:
            up.wait_until((folder / "data/postgres").exists)
            other.server_activate()
            threading.Thread(target=other.serve_forever, daemon=True).start()
            try:
                until(lambda: not up.running or "is serving" in up.log.read_text())
            finally:
                other.shutdown()
            assert up.log.read_text() == f"Error: Port {other.server_port} is in use. Choose another with --port.\n"
    assert (up.child.returncode, (folder / "data/env").exists()) == (1, False)


def test_run_resumes_after_a_kill(folder, runs):
    with command(folder, "run", "in.jsonl", "-o", "out.jsonl") as run:
        (env_file,) = until(lambda: list(runs.glob("*/env")))
        until(env_file.with_name("job").exists)
        env = read_env(env_file)
        client = Client(env["HEADRACE_URL"], env["HEADRACE_API_KEY"])
        until(lambda: next(client.jobs()).request_counts.completed == 30)
        with command(folder, "run", "in.jsonl", "-o", "out.jsonl") as second:
            assert second.child.wait(30) == 1
            assert second.last_words() == f"Error: Another Headrace is running in {env_file.parent}."
        (api,) = (child for child in family(run) if "api" in child.cmdline())
        api.kill()
        until(lambda: gone([api]))
        # Only the command can start its api again.
        assert next(client.jobs()).status == "in_progress"
        until(lambda: "api ended, and will be started again" in run.log.read_text())
        assert "The model 'fake' is ready." in run.log.read_text()
        children = family(run)
        kill(run)
    # At once, while the first service is still stopping.
    with command(folder, "run", "in.jsonl", "-o", "out.jsonl") as run:
        until(lambda: gone(children))
        (folder.parent / "gate").touch()
        assert run.child.wait(90) == 0, run.last_words()
        assert "Resuming batch_" in run.log.read_text()
    check_results(folder)
    assert not env_file.parent.exists()


def test_run_stops_when_the_model_cannot_load(folder, runs):
    with (folder / "headrace.toml").open("a") as config:
        config.write('load_error = "No such weights"\n')
    with command(folder, "run", "in.jsonl", "-o", "out.jsonl") as run:
        assert run.child.wait(90) == 1
        assert "could not be loaded. RuntimeError: No such weights" in run.last_words()
    assert list(runs.iterdir()) == []


@pytest.mark.parametrize("arguments", [("up",), ("run", "in.jsonl", "-o", "out.jsonl")], ids=["up", "run"])
def test_without_vllm_the_error_names_setup(folder, arguments):
    with command(folder, *arguments, "--model", "org/model", HEADRACE_HOME=str(folder / "home")) as process:
        assert process.child.wait(30) == 1
    assert re.fullmatch(r"Error: vLLM is not installed.*Run `headrace setup`.", process.last_words())
    assert list(folder.glob("home/runs/*")) == []
    assert not (folder / "home/servers").exists()
