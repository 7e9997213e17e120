"""Time and memory at size, from upload to download, with an engine that answers at once."""

import csv
import io
import json
import random
import statistics
import time
from collections import Counter
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import documents, limits, scoring
from benchmarks.harness import fake, main, meanwhile, peak_megabytes, service
from headrace.client import progress
from headrace.storage.postgres import tables
from tests.support.batches import Submitted, request, text_of
from tests.support.fake_engine import answer_to, vector_of
from tests.support.messages import asking, batches_of
from tests.support.real import SMOL

_random = random.Random(0)
_WORDS = ["".join(_random.choices("etaoinshrdlcumwfg", k=_random.randint(2, 9))) for _ in range(20_000)]
_TEXT = " ".join(_random.choices(_WORDS, k=3_000_000))


def prompt(row, size):
    """Distinct text that compresses about as well as prose."""
    start = row * 1_000_003 % (len(_TEXT) - size)
    return f"{_TEXT[start : start + size]} {row}"


def write_batch(path, rows, line_bytes):
    size = line_bytes - len(json.dumps(request(str(rows), "", max_tokens=16))) - 8
    with path.open("w") as file:
        file.writelines(json.dumps(request(str(n), prompt(n, size), max_tokens=16)) + "\n" for n in range(rows))
    return size


def timed(cluster, rows, work):
    cluster.ready(cluster.worker())
    began = time.perf_counter()
    work()
    seconds = time.perf_counter() - began
    return {"seconds": round(seconds, 1), "rows_per_second": round(rows / seconds), "peak_mb": peak_megabytes(cluster)}


def batch(rows, line_bytes):
    with service(fake(batch_size=256)) as cluster:
        source, saved, client = cluster.folder / "in.jsonl", cluster.folder / "out.jsonl", cluster.client
        size = write_batch(source, rows, line_bytes)
        figures = timed(
            cluster, rows, lambda: client.download(client.wait(client.create_batch(client.upload(source)).id).id, saved)
        )
        with saved.open() as lines:
            for n, line in zip(range(rows), map(json.loads, lines), strict=True):
                assert (line["custom_id"], text_of(line)) == (str(n), answer_to(prompt(n, size)))
        return figures


def message_batch(rows, request_bytes):
    """Through Anthropic's SDK. The largest that a create may be is 100,000 requests, and 256 MiB."""
    size = request_bytes - len(json.dumps(asking(str(rows), ""), separators=(",", ":"))) - 7
    requests = [asking(str(n), prompt(n, size)) for n in range(rows)]
    with service(fake(batch_size=256)) as cluster:
        batches, seen = batches_of(cluster), {}

        def work():
            began = time.perf_counter()
            batch = batches.create(requests=requests)
            seen["create_seconds"] = round(time.perf_counter() - began, 1)
            cluster.client.wait(batch.id)
            for n, line in zip(range(rows), batches.results(batch.id), strict=True):
                assert (line.custom_id, line.result.message.content[0].text) == (str(n), answer_to(prompt(n, size)))

        figures = timed(cluster, rows, work)
        return figures | seen | {"body_mib": round(cluster.db.number("SELECT sum(bytes) FROM files") / 2**20, 1)}


def csv_to_parquet(rows=1_000_000):
    with service(fake(batch_size=256)) as cluster:
        source, saved, client = cluster.folder / "in.csv", cluster.folder / "out.parquet", cluster.client
        with source.open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(("id", "queue", "text"))
            writer.writerows((f"{n:08}", "cards, general", prompt(n, 300)) for n in range(rows))
        spec = {"model": "fake", "prompt": "{{ text }}", "params": {"max_tokens": 16}, "output": {"format": "parquet"}}
        figures = timed(
            cluster,
            rows,
            lambda: client.download(client.wait(client.create_job(input=client.upload(source), **spec).id).id, saved),
        )
        table = pq.read_table(saved, columns=["id", "output"])
        assert table["id"].to_pylist() == [f"{n:08}" for n in range(rows)]
        assert table["output"].to_pylist() == [answer_to(prompt(n, 300)) for n in range(rows)]
        return figures


def cascade(rows):
    """A proxy with 384-wide vectors answers most rows. One row in ten is near no label."""
    labels = ["card", "refund", "transfer", "other"]
    with service(fake(batch_size=256) | {"near": fake(batch_size=256, width=384)["fake"]}) as cluster:
        source, saved, client = cluster.folder / "in.csv", cluster.folder / "out.parquet", cluster.client
        with source.open("w") as file:
            file.write("text\n")
            near = (labels[n % 4] if n % 10 else "nothing" for n in range(rows))
            file.writelines(f"{prompt(n, 280)} NEAR {word} SAY {labels[n % 4]}\n" for n, word in enumerate(near))
        spec = {"model": "fake", "prompt": "{{ text }}", "choices": labels, "output": {"format": "parquet"}}
        spec["agreement"] = {"target": 0.99, "proxy": "near"}
        polls = []

        def work():
            job = client.create_job(input=client.upload(source), **spec)
            job = client.wait(job, lambda seen: polls.append((time.perf_counter(), progress.phase_of(seen))))
            client.download(job, saved)

        cluster.ready(cluster.worker("near"))
        figures = timed(cluster, rows, work)
        found = pq.read_table(saved, columns=["output", "model"]).to_pydict()
        agreed = sum(output == labels[n % 4] for n, output in enumerate(found["output"]))
        assert len(found["output"]) == rows and agreed >= 0.99 * rows
        phases = Counter()
        for (began, phase), (ended, _) in pairwise(polls):
            phases[phase] += ended - began
        seconds = {name: round(each) for name, each in phases.items()}
        return figures | {"calls": found["model"].count("fake"), "agreement": agreed / rows, "phases": seconds}


def reuse(rows):
    """A second job has the first one's rows backwards, and one new row in a hundred."""
    with service(fake(batch_size=256)) as cluster:
        source, saved, client = cluster.folder / "in.csv", cluster.folder / "out.parquet", cluster.client
        spec = {"model": "fake", "prompt": "{{ text }}", "params": {"max_tokens": 16}, "output": {"format": "parquet"}}
        numbers = range(rows + rows // 100)[::-1]

        def run(order, **more):
            source.write_text("text\n" + "".join(f"{prompt(n, 300)}\n" for n in order))
            began = time.perf_counter()
            job = client.wait(client.create_job(input=client.upload(source), **spec, **more).id)
            return job, round(time.perf_counter() - began, 1), peak_megabytes(cluster)["coordinator"]

        cluster.ready(cluster.worker())
        first, *first_figures = run(range(rows))
        second, *second_figures = run(numbers, reuse=first.id)
        client.delete(first.id)
        client.download(second.id, saved)
        assert (second.raw["speed"]["rows_reused"], second.raw["usage"]["output_tokens"]) == (rows, 3 * rows // 100)
        assert pq.read_table(saved)["output"].to_pylist() == [answer_to(prompt(n, 300)) for n in numbers]
        return {"seconds_and_peak_mb": {"first": first_figures, "reusing": second_figures}}


def mending(rows=100_000):
    """Labels, of which one is rare and a few are cut off: counting them, finding them, and a retry."""

    def text(n):
        label = "refund" if n % 10_000 == 0 else "card"
        return f"{prompt(n, 280)} {'LONG ' * (n % 20_000 == 0)}SURE 0.{n % 1000:03} SAY {label}"

    with service(fake(batch_size=256)) as cluster:
        source, client, seconds = cluster.folder / "in.csv", cluster.client, {}

        def clocked(name, work):
            began = time.perf_counter()
            found = work()
            seconds[name] = round(time.perf_counter() - began, 2)
            return found

        source.write_text("text\n" + "".join(f"{text(n)}\n" for n in range(rows)))
        cluster.ready(cluster.worker())
        spec = {"model": "fake", "prompt": "{{ text }}", "choices": ["card", "refund"], "confidence": True}
        job = clocked("job", lambda: client.wait(client.create_job(input=client.upload(source), **spec)))
        summary = clocked("summary", lambda: client.summary(job))
        cut = clocked("cut_off", lambda: sorted(row["row"] - 1 for row in client.rows(job, error="cut_off")))
        rare = clocked("rare_label", lambda: sorted(row["row"] - 1 for row in client.rows(job, label="refund")))
        assert (cut, rare) == (list(range(0, rows, 20_000)), list(range(10_000, rows, 20_000)))
        assert summary["outcomes"] == {"whole": rows - len(cut), "cut_off": len(cut)}
        retry = clocked("retry", lambda: client.wait(client.retry(job, params={"max_tokens": 60})))
        assert client.summary(retry)["outcomes"] == {"whole": rows}
        return {"seconds": seconds, "peak_mb": peak_megabytes(cluster)}


def rare_label(rows=1_000_000):
    """One row in 20,000 has the label, and they are spread over the segments."""
    with service(fake(batch_size=256)) as cluster:
        source, client = cluster.folder / "in.csv", cluster.client
        labels = ("card" if n % 20_000 else "refund" for n in range(rows))
        source.write_text(
            "text\n" + "".join(f"{prompt(n, 280)} SURE 0.9 SAY {each}\n" for n, each in enumerate(labels))
        )
        cluster.ready(cluster.worker())
        spec = {"model": "fake", "prompt": "{{ text }}", "choices": ["card", "refund"], "confidence": True}
        job, seconds = client.wait(client.create_job(input=client.upload(source), **spec)), []
        for _ in range(3):
            began = time.perf_counter()
            assert sorted(row["row"] - 1 for row in client.rows(job, label="refund")) == list(range(0, rows, 20_000))
            seconds.append(round(time.perf_counter() - began, 2))
        return {"seconds": seconds}


def chunks(documents=20, size=5_000_000):
    models = {"fake": fake(batch_size=256)["fake"] | {"tokenizer": SMOL}}
    with service(models) as cluster:
        source, saved, client = cluster.folder / "in.csv", cluster.folder / "out.parquet", cluster.client
        source.write_text("text\n" + "".join(f"{prompt(n, size)}\n" for n in range(documents)))
        spec = {"model": "fake", "prompt": "{{ text }}", "chunk": {"column": "text", "max_tokens": 512}}

        def work():
            client.download(client.wait(client.create_job(input=client.upload(source), **spec).id).id, saved, "parquet")

        figures = timed(cluster, documents, work)
        pieces = pq.read_table(saved)["text"].to_pylist()
        assert "".join(pieces) == "".join(prompt(n, size) for n in range(documents))
        return {"seconds": figures["seconds"], "pieces": len(pieces), "peak_mb": figures["peak_mb"]}


def embeddings(rows=1_000_000, files=4):
    with service(fake(batch_size=256, width=384), s3_prefixes=["s3://lake"]) as cluster:
        lake, client = cluster.store.of_user("lake"), cluster.client
        lake.ensure_bucket()
        for part in range(files):
            ids = range(part * rows // files, (part + 1) * rows // files)
            pq.write_table(pa.table({"id": ids, "text": [prompt(n, 300) for n in ids]}), buffer := io.BytesIO())
            lake.put(f"in/{part}.parquet", buffer.getvalue())
        spec = {"input": "s3://lake/in/", "model": "fake", "task": "embed", "prompt": "{{ text }}"}
        figures = timed(
            cluster, rows, lambda: client.wait(client.create_job(**spec, output={"uri": "s3://lake/out/"}).id)
        )
        seen = 0
        for part in (item for item in lake.under("out/part-")):
            table = pq.read_table(io.BytesIO(lake.read(part.key, 0, part.size)), columns=["id", "output"])
            assert table["id"].to_pylist() == list(range(seen, seen + len(table)))
            for n in range(0, len(table), 97):
                wanted = memoryview(vector_of(prompt(seen + n, 300), 384)).cast("f").tolist()
                assert table["output"][n].as_py() == wanted
            seen += len(table)
        assert seen == rows
        return figures


def status_polls(stored=10_000, rows=1_000_000):
    """What the status page asks for, through every phase of a large job."""
    with service(fake(batch_size=256)) as cluster:
        cluster.ready(cluster.worker())
        Submitted.of(cluster, ["an earlier job"]).check()
        copied = ", ".join(c.name for c in tables.jobs.c if c.name not in ("id", "sort_key", "idempotency_key"))
        cluster.db.all(
            f"""INSERT INTO jobs (id, {copied})
            SELECT 'batch_' || lpad(to_hex(n), 30, '0'), {copied} FROM jobs, generate_series(2, :stored) n""",
            stored=stored,
        )
        write_batch(source := cluster.folder / "in.jsonl", rows, 600)
        job = cluster.client.create_batch(cluster.client.upload(source))
        paths = {"job": f"/v1/jobs/{job.id}", "list": "/v1/jobs", "chart": f"/v1/jobs/{job.id}/throughput"}
        times = {name: [] for name in paths}

        def poll():
            for name, path in paths.items():
                began = time.perf_counter()
                cluster.http.get(path).raise_for_status()
                times[name].append(time.perf_counter() - began)
            time.sleep(0.2)

        with meanwhile(poll):
            assert cluster.client.wait(job.id).request_counts.completed == rows
        p95 = {name: round(statistics.quantiles(seen, n=20)[-1] * 1000, 1) for name, seen in times.items()}
        return {"polls_each": len(times["job"]), "p95_ms": p95}


if __name__ == "__main__":
    main(
        __doc__,
        {
            "100k": lambda: batch(100_000, 600),
            "million": lambda: batch(1_000_000, 600),
            "wide": lambda: batch(100_000, 16_000),
            "messages-10k": lambda: message_batch(10_000, 2684),
            "messages": lambda: message_batch(100_000, 2684),
            "messages-wide": lambda: message_batch(32, 8 * 2**20 - 100),
            "csv": csv_to_parquet,
            "embeddings": embeddings,
            "cascade-100k": lambda: cascade(100_000),
            "cascade": lambda: cascade(1_000_000),
            "reuse-100k": lambda: reuse(100_000),
            "reuse": lambda: reuse(1_000_000),
            "mending": mending,
            "rare-label": rare_label,
            "chunks": chunks,
            **documents.cases(prompt),
            "polls": status_polls,
            **scoring.cases(prompt),
            **limits.CASES,
        },
    )
