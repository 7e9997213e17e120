"""How engines start, and what their processes' lives are tied to."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from headrace.base.errors import EngineDead
from headrace.base.settings import Settings
from headrace.local.stack.process import Process
from headrace.workers.engines.shortcuts import Shortcuts
from headrace.workers.inference.loading import load
from tests.local.test_stack import gone
from tests.support import echo_engine
from tests.support.cluster import kill, until
from tests.support.fake_gpus import H100, nvidia_smi


def test_engines_that_share_a_gpu_start_one_at_a_time(cluster, tmp_path):
    path = f"{nvidia_smi(tmp_path / 'bin', H100, H100)}:{os.environ['PATH']}"

    def worker(gpus, **options):
        return cluster.worker(options=options, variables={"PATH": path, "CUDA_VISIBLE_DEVICES": gpus})

    first = worker("0", slow_start=True)
    until(lambda: "STARTING" in first.log.read_text())
    second = worker("1,0")
    until(lambda: "Waiting for another engine to start on GPU-0" in second.log.read_text())
    cluster.ready(worker("1"))
    assert "Ready." not in second.log.read_text()
    # A start that is cut short frees the GPU too.
    kill(first)
    cluster.ready(second)
    cluster.ready(worker("0"))


def test_an_engines_process_outlives_the_thread_that_started_it_but_not_the_worker(cluster):
    worker = cluster.ready(cluster.worker(options={"process_from_a_thread": True}))
    cluster.gate.touch()
    until(lambda: "OUTLIVED" in worker.log.read_text(), 20)
    family = psutil.Process(worker.child.pid).children(recursive=True)
    assert family
    kill(worker)
    until(lambda: gone(family), 10)


def test_a_role_outlives_the_thread_that_started_it(tmp_path):
    gate = tmp_path / "gate"
    wait = f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.05)"
    process = Process("role", [sys.executable, "-c", wait], tmp_path / "log")

    def start():
        process.start()
        return Path("/proc/thread-self").resolve()

    with ThreadPoolExecutor(1) as pool:
        thread = pool.submit(start).result()
    until(lambda: not thread.exists())
    gate.touch()
    assert process.child.wait(30) == 0


def test_a_hybrid_starts_again_with_the_batch_that_vllm_allows_unless_the_user_chose_one():
    def profile(**vllm):
        settings = Settings(models={"m": {"engine": echo_engine.NAME, "options": {"blocks": 50}, "vllm": vllm}})
        return asyncio.run(load("m", settings, Shortcuts({}, {}))).models["m"]["profile"]

    assert profile() == {"max_num_seqs": "45", "batch": "45 rows, which the cache's Mamba blocks allow"}
    with pytest.raises(EngineDead, match=r"max_num_seqs \(60\) exceeds"):
        profile(max_num_seqs=60)
