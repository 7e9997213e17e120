"""A retry that stops early keeps its rows' earlier answers, through any crash."""

import pytest

from tests.api.routes.test_jobs import results
from tests.support.batches import jsonl
from tests.support.cluster import kill, until

JOBS = "headrace.storage.postgres.transitions.jobs"
ASKED = {"model": "fake", "prompt": "{{ n }} SURE 0.6 SAY a", "choices": ["a", "b"], "confidence": True}


@pytest.fixture
def doubtful(cluster):
    worker = cluster.worker()
    job = cluster.client.create_job(input=cluster.upload(jsonl({"n": n} for n in range(50))), **ASKED)
    job = cluster.client.wait(job)
    cluster.stop_roles([worker])
    return job


def check_all_kept(cluster, retry, first):
    retry = cluster.client.wait(retry)
    assert (retry.status, retry.request_counts.completed, retry.request_counts.failed) == ("cancelled", 50, 0)
    assert [(kept["job_id"], kept["rows"]) for kept in retry.raw["kept_from"]] == [(first.id, 50)]
    assert [row["output"] for row in results(cluster, retry)] == ["a"] * 50
    assert sorted(row["row"] for row in cluster.client.rows(retry.id)) == list(range(1, 51))
    assert sum("(50) keep their earlier answer" in warning for warning in retry.warnings) == 1


def test_a_large_retry_that_is_cancelled_unplanned_keeps_its_answers_though_coordinators_die(cluster, doubtful):
    kill(cluster.the_coordinator)
    retry = cluster.client.retry(doubtful, min_confidence=0.7)
    cluster.db.all("UPDATE jobs SET work_bytes = 1e12")
    assert cluster.client.cancel(retry).status == "cancelling"
    for fault in ("die-before", "die-after"):
        dying = cluster.coordinator(sabotage=(f"{JOBS}:publish_round", fault))
        until(lambda dying=dying: not dying.running or cluster.client.job(retry.id).ended)
        assert not dying.running
    cluster.coordinator()
    check_all_kept(cluster, retry, doubtful)


def test_the_answers_outlast_a_retry_that_its_model_refused(cluster, doubtful):
    refused = cluster.client.retry(doubtful, min_confidence=0.7)
    worker = cluster.worker(options={"kinds": ["/v1/embeddings"]})
    assert cluster.client.wait(refused).errors[0].code == "wrong_kind"
    cluster.stop_roles([worker])
    cluster.db.all("DELETE FROM workers")
    cluster.client.delete(doubtful.id)
    check_all_kept(cluster, cluster.client.cancel(cluster.client.retry(refused)), doubtful)
