"""Several real models on one worker, and the memory that media take."""

import json
import random
import statistics
import time
from datetime import datetime

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.harness import fake, main, meanwhile, peak_megabytes, service
from headrace.jobs.endpoints.media import data_url
from tests.support.cluster import until
from tests.support.media import picture, spoken

MODELS = {
    "ranker": {"source": "cross-encoder/ms-marco-MiniLM-L6-v2"},
    "mood": {"source": "distilbert/distilbert-base-uncased-finetuned-sst-2-english"},
    "smol": {"source": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    "whisper": {"source": "openai/whisper-tiny"},
    "eyes": {
        "source": "HuggingFaceTB/SmolVLM-256M-Instruct",
        "vllm": {"mm_processor_kwargs": {"size": {"longest_edge": 512}}},
    },
}
_SHORT = {"params": {"max_tokens": 12, "temperature": 0}}
# A job for each, and whether its output is right.
_JOBS = {
    "ranker": ({"task": "rerank", "query": "Was the film good?", "prompt": "{{ review }}"}, lambda score: score > 0),
    "mood": ({"task": "classify", "prompt": "{{ review }}"}, lambda label: label == "POSITIVE"),
    "smol": ({"prompt": "What is the capital of {{ land }}?", **_SHORT}, lambda text: "Paris" in text),
    "whisper": ({"task": "transcribe", "audio": "sound"}, lambda text: "tomorrow" in text),
    "eyes": (
        {"prompt": "What colour is the shape?", "images": ["photo"], **_SHORT},
        lambda text: "red" in text.lower(),
    ),
}


def _input(cluster):
    row = {"review": "The film was very good.", "land": "France"}
    media = {"sound": data_url(spoken("Please call me tomorrow.")), "photo": data_url(picture("red"))}
    return cluster.upload(json.dumps(row | media), "row.jsonl")


def _submit(cluster, file_id, model):
    return cluster.client.create_job(input=file_id, model=model, **_JOBS[model][0])


def _check(cluster, job):
    until(lambda: cluster.client.job(job.id).ended, 600)
    (row,) = cluster.client.rows(job.id)
    assert _JOBS[job.model][1](row["output"]), row


def _times(worker, message):
    entries = (json.loads(line) for line in worker.log.read_text().splitlines() if line.startswith('{"time"'))
    return [datetime.fromisoformat(e["time"]).timestamp() for e in entries if e["message"].startswith(message)]


def _tree(worker):
    supervisor = psutil.Process(worker.child.pid)
    return [supervisor, *supervisor.children(recursive=True)]


def _megabytes(processes):
    """Pages that they share count once."""
    return round(sum(process.memory_full_info().pss for process in processes) / 1e6)


def interleaved():
    """The jobs arrive while the worker runs."""
    models = {name: MODELS[name] for name in ("ranker", "mood", "smol")}
    with service(models) as cluster:
        file_id = _input(cluster)
        worker = cluster.ready(cluster.start("worker"), 600)
        began = time.time()
        jobs = [_submit(cluster, file_id, model) for model in list(models)[::-1] * 10]
        for job in jobs:
            _check(cluster, job)
        return {"jobs": len(jobs), "loads": len(_times(worker, "Loading")), "seconds": round(time.time() - began)}


def _cold_start(cluster, model):
    began = time.time()
    worker = cluster.ready(cluster.start("worker", "--model", model), 600)
    cluster.stop_roles([worker])
    return _times(worker, "Ready")[0] - began


def changes(rounds=4):
    """A change is timed from the choice of the next model until that is ready."""
    with service(MODELS) as cluster:
        file_id = _input(cluster)
        # The first start may download the model.
        cold = {model: statistics.median(_cold_start(cluster, model) for _ in range(3)) for model in MODELS}
        worker = cluster.ready(cluster.start("worker"), 600)
        figures = {model: {"seconds": [], "megabytes": []} for model in MODELS}
        supervisor, processes = [], set()
        first, *others = MODELS
        for model in [*others, first] * rounds:
            _check(cluster, _submit(cluster, file_id, model))
            figures[model]["seconds"].append(
                round(_times(worker, "Ready")[-1] - _times(worker, "The next turn")[-1], 1)
            )
            figures[model]["megabytes"].append(_megabytes(tree := _tree(worker)))
            supervisor.append(round(tree[0].memory_info().rss / 1e6))
            processes.add(len(tree))
        count = len(_times(worker, "The next turn"))
        cluster.stop_roles([worker])
        for model, own in figures.items():
            own |= {"cold": round(cold[model], 1), "share": round(statistics.median(own["seconds"]) / cold[model], 2)}
        left = sum(process.is_running() for process in tree)
        figures |= {"supervisor_megabytes": supervisor, "processes": sorted(processes), "left": left}
        return {"changes": count, **figures}


def _photos(path, rows):
    """Each is 2 megapixels and 200 kB, and differs from the rest."""
    noise = Image.frombytes("RGB", (200, 150), random.Random(0).randbytes(90_000)).resize((1600, 1200))
    noise.save(path, "JPEG", quality=30)
    photo = path.read_bytes()
    with pq.ParquetWriter(path, pa.schema({"photo": pa.binary()})) as writer:
        for start in range(0, rows, 50):
            writer.write_table(pa.table({"photo": [photo + b"%d" % n for n in range(start, start + 50)]}))
    return len(photo)


def _photo_job(models, rows):
    (model,) = models
    with service(models) as cluster:
        worker = cluster.ready(cluster.start("worker"), 600)
        size = _photos(path := cluster.folder / "photos.parquet", rows)
        spec = {"model": model, "prompt": "Describe it.", "images": ["photo"], "params": {"max_tokens": 1}}
        peaks = []
        began = time.time()
        with meanwhile(lambda: (peaks.append(_megabytes(_tree(worker))), time.sleep(0.5))):
            job = cluster.client.create_job(input=cluster.client.upload(path), output={"format": "parquet"}, **spec)
            job = cluster.client.wait(job.id)
        assert job.request_counts.completed == rows, job
        seconds = round(time.time() - began)
        return {"photo_bytes": size, "seconds": seconds, **peak_megabytes(cluster), "worker_and_engine": max(peaks)}


def photos():
    return {rows: _photo_job({"eyes": MODELS["eyes"]}, rows) for rows in (50, 200)}


def many_photos():
    return {rows: _photo_job(fake(), rows) for rows in (2000, 10_000)}


if __name__ == "__main__":
    main(__doc__, {"interleaved": interleaved, "changes": changes, "photos": photos, "many-photos": many_photos})
