"""The service with real vLLM, and ways to ask it."""

import json
import os
import subprocess
from contextlib import contextmanager

import psutil

from headrace.local.install.engine import launcher
from tests.support.batches import CHAT, jsonl, outcome, request
from tests.support.cluster import ROOT, Cluster, outside_env
from tests.support.gpu_vllm import headrace_on

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# Small enough for the prefix tests to overflow it.
CACHE_BYTES = 64 * 2**20

CAPITALS = {"France": "Paris", "Japan": "Tokyo"}
# An engine's threads wait for each other, so one that shares its cores with other tests does best on one.
_CORES = sorted(os.sched_getaffinity(0))

MODELS = {
    "smol": {
        "source": SMOL,
        "aliases": ["gpt-4o-mini", "claude-haiku-4-5"],
        "default_max_tokens": 24,
        "vllm": {
            "max_model_len": 1024,
            "kv_cache_memory_bytes": CACHE_BYTES,
            "enable_auto_tool_choice": True,
            "tool_call_parser": "hermes",
        },
    },
    "minilm": {"source": MINILM},
}
# It has a worker only where a test starts one.
LARGE = {
    "source": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "vllm": {"max_model_len": 512, "kv_cache_memory_bytes": 2 * CACHE_BYTES},
}


@contextmanager
def real_cluster(folder, version):
    """The service, with this version of vLLM serving a chat model and an embedding model."""
    models = {name: {**model, "engine": "tests.support.telltale:Telltale"} for name, model in MODELS.items()}
    with Cluster(folder, models | {"large": LARGE}, lease_seconds=10, s3_prefixes=["s3://lake/"]) as cluster:
        cluster.version = version
        cluster.coordinator()
        cluster.workers = {name: start_worker(cluster, name, n) for n, name in enumerate(MODELS)}
        cluster.api()
        for worker in cluster.workers.values():
            cluster.ready(worker)
        yield cluster


def start_worker(cluster, model, shift):
    program, variables = headrace_on(cluster.version)
    # As on a machine that has no compiler, and has never compiled.
    variables |= {"CXX": "/nonexistent", "TORCHINDUCTOR_CACHE_DIR": str(cluster.folder / "inductor")}
    # Headrace must overrule this.
    variables["VLLM_ENABLE_RESPONSES_API_STORE"] = "1"
    return cluster.worker(model, program=program, variables=variables, cores=one_core(shift))


def one_core(shift=0):
    """Each test process has its own."""
    process = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    return [_CORES[(process + shift) % len(_CORES)]]


def engine_processes(worker):
    return psutil.Process(worker.child.pid).children(recursive=True)


def shortcuts_of(client, model):
    (worker,) = (w for w in client.request("GET", "/workers")["data"] if (w["model"], w["state"]) == (model, "ready"))
    return worker["shortcuts"]


def error_of(line):
    assert line["response"]["status_code"] == 400
    return line["response"]["body"]["error"]


def submit(cluster, rows, endpoint=CHAT):
    file = cluster.openai.files.create(file=jsonl(rows).encode(), purpose="batch")
    return cluster.openai.batches.create(input_file_id=file.id, endpoint=endpoint, completion_window="24h")


def run(cluster, rows, endpoint=CHAT):
    return outcome(cluster, submit(cluster, rows, endpoint).id)


def chat(custom_id, prompt="Name a colour.", **body):
    return request(custom_id, prompt, model="smol", **{"max_tokens": 8, **body})


def bodies(cluster, endpoint, *requests):
    rows = [{"custom_id": str(n), "method": "POST", "url": endpoint, "body": b} for n, b in enumerate(requests)]
    batch, output, errors = run(cluster, rows, endpoint)
    assert errors == []
    assert batch.usage.input_tokens > 0
    return [line["response"]["body"] for line in output]


def label_odds(chats, labels, model=SMOL):
    python, env = launcher()
    asked = json.dumps({"model": model, "chats": chats, "labels": labels})
    command = [python, "-P", ROOT / "tests/support/label_odds.py"]
    return json.loads(subprocess.check_output(command, input=asked, env=outside_env() | env, text=True))
