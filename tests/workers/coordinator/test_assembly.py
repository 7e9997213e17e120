import csv
import io
import json
import uuid

import pyarrow.parquet as pq
import pytest

from headrace.formats.tables import table
from headrace.jobs.tables import kind
from headrace.storage.collector import Collector
from headrace.storage.postgres.transitions import jobs
from headrace.workers.coordinator.assembly import assemble
from headrace.workers.coordinator.planning import plan
from tests.support.batches import numbered
from tests.support.cluster import kill, until
from tests.support.fake_engine import answer_to

READERS = {
    "parquet": lambda data: pq.read_table(io.BytesIO(data)).to_pylist(),
    "csv": lambda data: list(csv.DictReader(io.StringIO(data.decode()))),
    "jsonl": lambda data: [json.loads(line) for line in data.splitlines()],
}


@pytest.mark.parametrize(("format", "sizes"), [("parquet", [8, 8, 5]), ("csv", [8, 8]), ("jsonl", [8, 1])])
def test_a_result_in_several_parts_has_every_row_once_and_in_order(cluster, monkeypatch, format, sizes):
    monkeypatch.setattr(table, "BATCH_ROWS", 4)
    monkeypatch.setattr(kind, "PART_ROWS", 7)
    kill(cluster.the_coordinator)  # The test stands in for it, with these sizes.
    texts, prefix = numbered(sum(sizes)), f"lake/{uuid.uuid4().hex}/"
    spec = {"model": "fake", "prompt": "{{ text }}", "output": {"uri": f"s3://headrace/{prefix}", "format": format}}
    job_id = cluster.client.create_job(input=cluster.upload("\n".join(["text", *texts])), **spec).id
    plan(cluster.services, jobs.claim(cluster.db, 600))
    cluster.worker()
    job = until(lambda: jobs.claim(cluster.db, 600))
    assemble(cluster.services, job, Collector(cluster.services, job))

    stored = {o.key.removeprefix(prefix): cluster.store.read(o.key, 0, o.size) for o in cluster.store.under(prefix)}
    manifest = json.loads(stored.pop("_manifest.json"))
    parts = [READERS[format](data) for data in stored.values()]
    assert list(stored) == [f"part-{n:05}-{job_id}.{format}" for n in range(len(sizes))]
    assert [len(rows) for rows in parts] == sizes
    listed = [(name, size, len(stored[name])) for name, size in zip(stored, sizes, strict=True)]
    assert [(part["name"], part["rows"], part["bytes"]) for part in manifest["parts"]] == listed
    assert [(row["text"], row["output"]) for rows in parts for row in rows] == [(t, answer_to(t)) for t in texts]
