"""Tables whose labels a proxy can learn from the fake engine's vectors, and a service that has both models."""

import io
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import fake_engine
from tests.support.cluster import WarmCluster

LABELS = ["card", "refund", "transfer"]
MODELS = {
    "fake": {"engine": fake_engine.NAME},
    "near": {"engine": fake_engine.NAME, "aliases": ["nearby"], "options": {"journal": None, "width": 16}},
}
AGREEMENT = {"target": 0.9, "proxy": "near"}
ASKED = {"model": "fake", "prompt": "Ticket {{ text }}", "choices": LABELS, "agreement": AGREEMENT}


def ticket(n, mark=""):
    """Four rows in five say what they are near. The others are near no label, so the proxy can only guess."""
    label = LABELS[n % 3]
    return f"{n} {mark} NEAR {label if n % 5 else 'nothing'} SAY {label}"


def tickets(rows=1200, text=ticket):
    texts = [text(n) for n in range(rows)]
    return pa.table({"text": texts, "said": [each.partition("SAY ")[2] for each in texts]})


# Half of these rows are near no label, so the model has some left to answer after the audit.
HALF_KNOWN = tickets(2400, lambda n: f"{n} NEAR {LABELS[n % 3] if n % 2 else 'nothing'} SAY {LABELS[n % 3]}")


@contextmanager
def cascade_service(folder, models=None, **settings):
    with WarmCluster(folder, MODELS | (models or {}), **settings) as cluster:
        cluster.the_coordinator = cluster.coordinator()
        cluster.api()
        yield cluster


def submit(cluster, table=None, **more):
    return cluster.client.create_job(input=tickets() if table is None else table, **ASKED | more)


def rows_of(cluster, job):
    content = cluster.http.get(f"/v1/jobs/{job.id}/results", params={"format": "parquet"}).content
    return pq.read_table(io.BytesIO(content)).to_pylist()


def phase_of(cluster, job):
    agreement = cluster.client.job(job).agreement
    return (agreement and agreement["phase"]) or {"name": None}


def certificate_of(job):
    """All of a job's agreement but its timing."""
    return job.agreement | {"seconds_saved": None}
