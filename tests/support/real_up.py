"""`headrace up` with real vLLM, and ways to ask it."""

import json
from contextlib import contextmanager

from headrace.client import Client
from headrace.local.home import read_env
from headrace.local.stack.process import Process
from tests.support.batches import jsonl
from tests.support.gpu_vllm import headrace_on
from tests.support.real import NO_COMPILER, SMOL, one_core


@contextmanager
def up(version, folder, model):
    """A client of `headrace up` with one model, named smol, once that is ready; and the command's log."""
    program, env = headrace_on(version)
    env |= NO_COMPILER | {"HEADRACE_MODELS": json.dumps({"smol": {"source": SMOL, **model}})}
    process = Process("up", [*program, "up", "--data-dir", folder, "--port", "0"], folder / "log", env, one_core(0))
    process.start()
    try:
        process.wait_until(lambda: "The model 'smol' " in process.log.read_text(), 240)
        assert "The model 'smol' is ready." in process.log.read_text()
        found = read_env(folder / "env")
        with Client(found["HEADRACE_URL"], found["HEADRACE_API_KEY"]) as client:
            yield client, process.log
    finally:
        process.stop()


def finish(client, folder, rows):
    return collect(client, folder, submit(client, folder, rows))


def submit(client, folder, rows):
    (folder / "in.jsonl").write_text(jsonl(rows))
    return client.create_batch(client.upload(folder / "in.jsonl"), rows[0]["url"])


def collect(client, folder, job):
    job = client.wait(job.id)
    if not job.has_results:
        return job, []
    client.download(job.id, folder / "out.jsonl")
    return job, [json.loads(line) for line in (folder / "out.jsonl").read_text().splitlines()]
