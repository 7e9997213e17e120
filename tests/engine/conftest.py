import os

import psutil
import pytest

from tests.support.cluster import Cluster

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# Small enough for the prefix tests to overflow it.
CACHE_BYTES = 64 * 2**20

MODELS = {
    "smol": {
        "source": SMOL,
        "aliases": ["gpt-4o-mini"],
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


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """The service, with real vLLM serving a chat model and an embedding model."""
    with Cluster(tmp_path_factory.mktemp("engine"), MODELS, lease_seconds=10, s3_prefixes=["s3://lake/"]) as cluster:
        cluster.coordinator()
        # An engine's threads wait for each other, so one that shares its cores with other tests does best on one.
        cores = sorted(os.sched_getaffinity(0))
        cluster.workers = {name: cluster.worker(name, cores=[cores[-n]]) for n, name in enumerate(MODELS)}
        cluster.api()
        for worker in cluster.workers.values():
            cluster.ready(worker)
        yield cluster


def engine_processes(worker):
    return psutil.Process(worker.child.pid).children(recursive=True)
