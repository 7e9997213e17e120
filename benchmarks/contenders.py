"""Each way of running rows, behind one call: rows in, seconds and outputs out. All are timed warm."""

import asyncio
import base64
import io
import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from unittest import mock

import httpx
import openai
import psutil
import pyarrow.parquet as pq
from uv import find_uv_bin

from benchmarks.by_hand import from_reply
from benchmarks.harness import service, turn_of
from headrace.base.settings import ModelSettings
from headrace.local.home import home
from headrace.local.install.engine import launcher
from headrace.local.stack.placement import place
from headrace.local.stack.process import free_port
from headrace.workers.engines import tuning
from headrace.workers.gpus import survey
from tests.support.batches import CHAT, jsonl
from tests.support.cluster import ROOT, until

GPUS = [gpu.id for gpu in survey().gpus]
ON_CPU = not GPUS
# Installed beside the engine's environment, and not into it.
_EXTRAS = {
    "SentenceTransformers": ["sentence-transformers", "scikit-learn", "scipy", "joblib", "threadpoolctl", "narwhals"],
    "Onnx": [
        f"onnxruntime-genai{'' if ON_CPU else '-cuda'}",
        "onnxruntime",
        "onnx",
        "onnx-ir",
        "ml-dtypes",
        "flatbuffers",
    ],
    "ray": [
        "ray==2.61.0",
        "msgpack",
        "pandas",
        "python-dateutil",
        "colorful",
        "smart_open",
        "wrapt",
        "jsonref",
        "mmh3",
    ],
    "daft": ["daft==0.7.26", "pyarrow<26"],
    "datatrove": [
        "datatrove==0.10.1",
        "humanize",
        "multiprocess",
        "aiosqlite",
        "aiofiles",
        "orjson",
        "xxhash",
        "dill",
        "loguru",
    ],
}


@cache
def extras(kind):
    target = home() / "benchmarks" / kind
    if kind in _EXTRAS and not target.exists():
        install = [find_uv_bin(), "pip", "install", "-q", "--no-deps", "--python", launcher()[0], "--target", target]
        subprocess.run([*install, "--compile-bytecode", *_EXTRAS[kind]], check=True)
    return target


@contextmanager
def child(arguments, log, *, tuned=True, extras=None, wrapper=(), **more):
    python, env = launcher()
    with mock.patch.dict(os.environ, env):
        # Even untuned, it gets the variables that turn telemetry off and keep its ports on loopback.
        tuning.set_environment(ON_CPU and tuned, Path(python).parent.parent)
        paths = [os.environ.get("PYTHONPATH"), ROOT, extras, more.get("PYTHONPATH")]
        env = os.environ | more | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, paths)))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE if "benchmarks.by_hand" in arguments else log}
    process = subprocess.Popen(
        [*wrapper, python, "-P", *arguments], env=env, stderr=log, text=True, start_new_session=True, **pipes
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def log_file(folder=Path("build")):
    folder.mkdir(parents=True, exist_ok=True)
    return (folder / "contenders.log").open("w")


def featherweight(source, log):
    """The folder of a model that has this one's tokenizer, and costs almost nothing."""
    folder = home() / "benchmarks" / f"featherweight-{Path(source).name}"
    if not (folder / "tokenizer.json").exists():
        with child(["-m", "benchmarks.featherweight", source, folder], log) as process:
            assert process.wait() == 0, f"The featherweight was not made. See {log.name}"
    return str(folder)


@contextmanager
def by_hand(kind, options, log, *, tuned=True):
    """Yields a function of a method's name and rows. Its first call waits for the model to load."""
    arguments = ["-m", "benchmarks.by_hand", kind, json.dumps(options)]
    with child(arguments, log, tuned=tuned, extras=extras(kind)) as process:

        @cache
        def wait():
            assert process.stdout.readline() == "ready\n", f"{kind} did not start. See {log.name}"

        def run(method, rows):
            wait()
            print(json.dumps([method, rows]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        run.wait = wait
        yield run


@contextmanager
def served(options, log):
    """`vllm serve`, called by the OpenAI client. Yields a function of a concurrency and rows."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    flags = ["--host", "127.0.0.1", "--port", str(port), *tuning.serve_arguments("model", options, [])]

    def healthy():
        assert process.poll() is None, f"vllm serve did not start. See {log.name}"
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health").is_success

    async def ask(concurrency, rows):
        slots = asyncio.Semaphore(concurrency)
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none") as client:

            async def one(row):
                async with slots:
                    reply = await client.chat.completions.create(
                        model="model", messages=row["messages"], extra_body=row
                    )
                return from_reply(reply.model_dump())

            return await asyncio.gather(*map(one, rows))

    def run(concurrency, rows):
        httpx.post(f"{url}/reset_prefix_cache").raise_for_status()
        began = time.perf_counter()
        outputs = asyncio.run(ask(concurrency, rows))
        return time.perf_counter() - began, outputs

    # What `vllm serve` runs. The command itself fails in the CPU rebuild, whose package has another name.
    with child(["-m", "vllm.entrypoints.launchers.api_server.entry", *flags], log, VLLM_SERVER_DEV_MODE="1") as process:
        until(healthy, 1200)
        yield run


def _cpu_seconds(cluster):
    """So far: of vLLM's core, of the workers that feed it, and of all else on the machine."""
    workers = [turn_of(role) for role in cluster.roles if "headrace.workers.main" in role.child.args]
    cores = [child for worker in workers for child in worker.children(recursive=True)]
    core, worker = (sum(sum(process.cpu_times()[:2]) for process in some) for some in (cores, workers))
    machine = psutil.cpu_times()
    return {"core": core, "worker": worker, "rest": machine.user + machine.nice + machine.system - core - worker}


def _of_table(table, task):
    if task == "embed":
        return [{"vector": base64.b64encode(v.values.to_numpy().tobytes()).decode()} for v in table["output"]]
    if task == "classify":
        return [{"text": row["output"], "score": row["confidence"]} for row in table.to_pylist()]
    return [{"score": score} for score in table["output"].to_pylist()]


def _as_table(rows):
    """The rows as a table and a job's fields, or None for the rows of a batch."""
    first = rows[0]
    if "table" in first:
        return [{"text": row["table"][0]} for row in rows], first["table"][1]
    if "input" in first:
        query = "{{ query }}" if "query" in first else None
        return rows, {"task": first.get("task", "embed"), "prompt": "{{ input }}", "query": query}
    return None


@contextmanager
def headrace(options, workers=1):
    """Yields a function of rows, timed from the upload until the result can be downloaded."""
    vllm = {key: value for key, value in options.items() if key not in ("model", "seed")}
    model = {"source": options["model"], "vllm": vllm}
    described = {"model": {**model, "engine": "benchmarks.clearable:Clearable"}}
    began = time.perf_counter()
    with service(described) as cluster:
        python, env = launcher()
        cluster.env |= env | {"PYTHONPATH": os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(ROOT)]))}
        spots = place({"model": ModelSettings(**model)}, workers, GPUS, sorted(os.sched_getaffinity(0)))
        engines, workers_began = [], time.perf_counter()
        for spot in spots:
            cluster.env |= {"CUDA_VISIBLE_DEVICES": ",".join(spot.gpus)} if spot.gpus else {}
            engines.append(
                cluster.start("model", program=[python, "-P", "-m", "headrace.workers.main"], cores=spot.cores)
            )
        for engine in engines:
            cluster.ready(engine, 1200)
        client, path = cluster.client, cluster.folder / "input.jsonl"

        def clear_caches():
            for engine in engines:
                pipe = cluster.folder / f"clear-{turn_of(engine).pid}"
                pipe.write_text("clear")
                assert pipe.read_text() == "True"

        def run(rows):
            clear_caches()
            table, asked = _as_table(rows) or (None, None)
            head = {"method": "POST", "url": CHAT}
            requests = ({"custom_id": str(n), **head, "body": {"model": "model", **row}} for n, row in enumerate(rows))
            path.write_text(jsonl(table or requests))
            spent, began = _cpu_seconds(cluster), time.time()
            file_id = client.upload(path)
            spec = {"input": file_id, "model": "model", "output": {"format": "parquet"}}
            job = client.wait((client.create_job(**spec, **asked) if table else client.create_batch(file_id)).id)
            marks = cluster.db.one("SELECT started_at, finalizing_at, ended_at FROM jobs WHERE id = :id", id=job.id)
            # The commit that makes the result downloadable, and not the poll that next sees it.
            started, finalizing, seconds = (mark.timestamp() - began for mark in marks)
            phases = {"before": started, "running": finalizing - started, "after": seconds - finalizing}
            run.profiles.append({**phases, **{name: now - spent[name] for name, now in _cpu_seconds(cluster).items()}})
            assert (job.request_counts.completed, job.raw["speed"]["rows_folded"]) == (len(rows), 0), job
            if "table" in rows[0]:
                in_order = sorted(client.rows(job.id), key=lambda row: row["row"])
                return seconds, [from_reply(row["response"]["body"]) for row in in_order]
            saved = httpx.get(job.download_url).content
            if table:
                return seconds, _of_table(pq.read_table(io.BytesIO(saved)), asked["task"])
            return seconds, [from_reply(json.loads(line)["response"]["body"]) for line in saved.splitlines()]

        run.cold_start, run.worker_start = (time.perf_counter() - each for each in (began, workers_began))
        run.cluster, run.clear_caches = cluster, clear_caches
        run.profiles = []
        yield run
