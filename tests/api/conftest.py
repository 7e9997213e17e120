import pytest

from tests.support import fake_engine
from tests.support.cluster import WarmCluster
from tests.support.fake_hub import FakeHub
from tests.support.words import word_tokenizer

MODELS = {
    "fake": {"engine": fake_engine.NAME, "aliases": ["gpt-4o-mini"]},
    "idle": {"engine": fake_engine.NAME},
    "hosted": {"engine": "openai", "base_url": "http://127.0.0.1:1/v1"},
}


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    """A running service. Only the model `fake` has a worker, or a tokenizer."""
    settings = {
        "lease_seconds": 6,
        "max_line_bytes": 2**20,
        "max_file_bytes": 200 * 2**20,
        "s3_prefixes": ["s3://lake/shared", "s3://headrace/"],
        "hf_prefixes": ["hf://datasets/open"],
        "media_hosts": ["media.example"],
        "webhook_hosts": ["127.0.0.1"],
        "owners": {
            "ana": {"s3_prefixes": ["s3://lake/ana/"], "hf_prefixes": ["hf://datasets/ana/notes/public/"]},
            "small": {"max_queued_jobs": 2, "max_stored_bytes": 200_000},
            "single": {"max_queued_jobs": 1},
            "brisk": {"max_requests_per_second": 1},
            "hasty": {"max_requests_per_second": 0.01},
        },
    }
    models = MODELS | {"fake": MODELS["fake"] | {"tokenizer": word_tokenizer(tmp_path_factory.mktemp("words"))}}
    with FakeHub() as hub, WarmCluster(tmp_path_factory.mktemp("service"), models, **settings) as cluster:
        cluster.hub = hub
        cluster.env |= hub.variables
        cluster.coordinator()
        worker = cluster.worker()
        cluster.api_process = cluster.api()
        cluster.ready(worker)
        cluster.lake = cluster.store.of_user("lake")
        cluster.lake.ensure_bucket()
        yield cluster


@pytest.fixture
def cluster(service):
    service.gate.unlink(missing_ok=True)
    service.journal.write_text("")
    yield service
    for job in service.client.jobs(status="active"):
        service.http.post(f"/v1/jobs/{job.id}/cancel")
