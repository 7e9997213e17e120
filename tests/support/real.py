"""The service with real vLLM, and ways to ask it."""

import json
import os
import subprocess
from contextlib import contextmanager

import psutil

from headrace.local.install.engine import launcher
from tests.support import forks
from tests.support.batches import CHAT, jsonl, outcome, request
from tests.support.cluster import ROOT, WarmCluster, outside_env
from tests.support.gpu_vllm import launcher_for

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# Small enough for the prefix tests to overflow it.
CACHE_BYTES = 64 * 2**20
SMALL = {"max_model_len": 1024, "kv_cache_memory_bytes": CACHE_BYTES}

CAPITALS = {"France": "Paris", "Japan": "Tokyo"}
CITIES = {"structured_outputs": {"choice": ["Berlin", "Tokyo", "Paris", "Cairo"]}, "temperature": 0}
BROKEN = "tests.support.broken_vllm:Broken"
NO_COMPILER = {"CXX": "/nonexistent"}

MODELS = {
    "smol": {
        "source": SMOL,
        "aliases": ["gpt-4o-mini", "claude-haiku-4-5"],
        "default_max_tokens": 24,
        "vllm": SMALL | {"enable_auto_tool_choice": True, "tool_call_parser": "hermes"},
    },
    "minilm": {"source": MINILM},
}
# These have a worker only while a test asks for one.
OCCASIONAL = {
    "large": {
        "source": "HuggingFaceTB/SmolLM2-360M-Instruct",
        "vllm": {"max_model_len": 512, "kv_cache_memory_bytes": 2 * CACHE_BYTES},
    },
    "ranker": {"source": "cross-encoder/ms-marco-MiniLM-L6-v2"},
    "broken": {"source": SMOL, "engine": BROKEN, "vllm": SMALL},
}


def variables_for(version):
    """The Python that has this version of vLLM, and the variables for a process that runs it beside other tests."""
    python, env = launcher_for(version)
    # An engine's threads wait for each other, so an engine that shares its cores does best with one, on any core.
    one_thread = {"OMP_NUM_THREADS": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    return python, env | one_thread | NO_COMPILER


class RealCluster(WarmCluster):
    """The service, with workers that run one version of vLLM."""

    def __init__(self, folder, version):
        models = {name: {**model, "engine": "tests.support.telltale:Telltale"} for name, model in MODELS.items()}
        super().__init__(folder, models | OCCASIONAL, lease_seconds=10, s3_prefixes=["s3://lake/"])
        self.version = version

    def vllm_worker(self, model):
        python, variables = variables_for(self.version)
        variables["TORCHINDUCTOR_CACHE_DIR"] = str(self.folder / "inductor")
        # Headrace must overrule this.
        variables["VLLM_ENABLE_RESPONSES_API_STORE"] = "1"
        if model == "minilm":
            # This one runs as on a compute node: offline, on nothing but what was fetched.
            cache = {"HF_HUB_CACHE": str(self.folder / "hub")}
            self.command("fetch", "--model", MINILM, **cache).check_returncode()
            variables |= cache | {"HF_HUB_OFFLINE": "1"}
        return self.worker(model, program=[python, "-P", "-m", "headrace.cli.main"], variables=variables)

    @contextmanager
    def serving(self, model):
        worker = self.ready(self.vllm_worker(model))
        try:
            yield
        finally:
            self.stop_roles([worker])


@contextmanager
def real_cluster(folder, version):
    """With a chat model and an embedding model ready."""
    with RealCluster(folder, version) as cluster:
        cluster.coordinator()
        cluster.api()
        cluster.workers = {name: cluster.vllm_worker(name) for name in MODELS}
        for worker in cluster.workers.values():
            cluster.ready(worker)
        yield cluster


def run_on(version, *arguments):
    """Runs Python with this version of vLLM already imported, and returns the JSON that it prints last."""
    python, variables = variables_for(version)
    done = forks.run([python, "-P", *arguments], outside_env() | variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def one_core(number):
    """For an engine that binds its threads as it does for users. Tests that may run at once give different numbers."""
    cores = sorted(os.sched_getaffinity(0))
    return [cores[number % len(cores)]]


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
    return request(custom_id, prompt, **{"model": "smol", "max_tokens": 8, **body})


def capital_rows(**more):
    return [chat(name, f"What is the capital of {name}? Answer in one word.", **CITIES, **more) for name in CAPITALS]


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
