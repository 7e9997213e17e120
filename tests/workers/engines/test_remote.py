"""The `openai` engine, against a small server that misbehaves on request."""

import io
import json

import pyarrow.parquet as pq
import pytest

from tests.support.batches import Submitted, numbered
from tests.support.cluster import until
from tests.support.fake_engine import answer_to, vector_of
from tests.support.fake_server import ODD, ODD_VECTORS, WIDTH, FakeServer, chat, error


@pytest.fixture
def server():
    with FakeServer(seconds=0.02) as server:
        yield server


def worker_for(cluster, server, api_key="k", **settings):
    return cluster.start("worker", models={"fake": server.model(api_key=api_key)}, **settings)


def results_of(cluster, texts, **spec):
    file_id = cluster.upload("\n".join(["text", *texts]))
    job = cluster.client.wait(cluster.client.create_job(input=file_id, model="fake", prompt="{{ text }}", **spec).id)
    assert job.status == "completed", job.errors
    content = cluster.http.get(f"/v1/jobs/{job.id}/results", params={"format": "parquet"}).content
    return job, pq.read_table(io.BytesIO(content)).to_pylist()


def test_requests_are_bounded_and_backed_off(cluster, server):
    worker_for(cluster, server)
    passing = ["HTTP-429 TWICE", "HTTP-503 TWICE", "DROP TWICE"]
    lasting = {"HTTP-500": "engine_error", "HTTP-400": "invalid_request", "HTTP-403": "invalid_request"}
    lasting["Request too large HTTP-429"] = "invalid_request"
    assert Submitted.of(cluster, [*numbered(40), *passing, *lasting]).check() == lasting
    assert [server.tries[prompt] for prompt in (*passing, *lasting)] == [3, 3, 3, 4, 1, 2, 2]
    assert server.seen == {("/v1/chat/completions", "theirs", "Bearer k")}
    assert 1 < server.most <= 4


def test_an_odd_reply_fails_its_own_row(cluster, server):
    worker_for(cluster, server)
    for task, odd in (("generate", ODD), ("embed", ODD_VECTORS)):
        texts = [*(f"ODD-{n}" for n in range(len(odd))), "plain", "plain as NUMBERS"]
        job, rows = results_of(cluster, texts, task=task)
        assert (job.request_counts.completed, job.request_counts.failed) == (2, len(odd))
        assert all(row["error"].startswith("engine_error: ") and row["output"] is None for row in rows[:-2])
        if task == "generate":
            assert "$.choices[0].message.content" in rows[1]["error"]
            assert [row["output"] for row in rows[-2:]] == [answer_to(text) for text in texts[-2:]]
        else:
            assert f"has {WIDTH - 1} numbers, where {WIDTH} are expected" in rows[0]["error"]
            vectors = [memoryview(vector_of(text, WIDTH)).cast("f").tolist() for text in texts[-2:]]
            assert [row["output"] for row in rows[-2:]] == vectors

    server.answer = lambda body, prompt: (200, chat("text") | {"usage": {"prompt_tokens": 2**70}})
    job, rows = results_of(cluster, ["more tokens than Postgres can count"])
    assert (rows[0]["output"], job.raw["usage"]["input_tokens"]) == ("text", 0)


def test_rows_that_get_504_for_ever_hold_up_neither_their_job_nor_another(cluster, server):
    worker_for(cluster, server)
    sick = Submitted.of(cluster, [*numbered(8, "HTTP-504"), *numbered(4, "well")])
    until(lambda: sum(tries for prompt, tries in list(server.tries.items()) if "504" in prompt) > 8)
    assert Submitted.of(cluster, ["bob's"], owner="bob").check(seconds=30) == {}
    sick.reach(4)
    until(lambda: sick.job.waiting_code == "server_failing")
    assert "some rows with HTTP 504" in sick.job.waiting_reason
    cluster.client.cancel(sick.id)
    assert sick.check("cancelled") == dict.fromkeys(numbered(8, "HTTP-504"), "batch_cancelled")


def test_a_servers_own_fault_is_told_and_charged_to_no_row(cluster, server):
    # A job is told of a fault after two seconds, which is past these rows' timeout. test_dialects.py has more faults.
    faults = [
        (401, error("Incorrect API key: sk-secret."), "server_refuses", "api_key (HTTP 401)"),
        (429, error("Pay.", code="insufficient_quota"), "quota_spent", "quota"),
    ]
    server.fault = faults[0][:2]
    worker = worker_for(cluster, server, row_timeout_seconds=1.5)
    batch, behind = Submitted.of(cluster, numbered(20)), Submitted.of(cluster, ["behind"])
    for status, body, code, words in faults:
        server.fault = status, body
        job = until(lambda: (job := batch.job) and words in (job.waiting_reason or "") and job, what=words)  # noqa: B023
        assert (job.waiting_code, job.request_counts.failed) == (code, 0)
        assert "sk-secret" not in json.dumps(job.raw)
    until(lambda: behind.job.waiting_code == "quota_spent")
    server.fault = None
    assert (batch.check(), behind.check()) == ({}, {})
    assert "Restarting" not in worker.log.read_text()


def test_a_worker_whose_key_is_refused_gives_its_shards_to_the_others(cluster, server):
    worker_for(cluster, server, api_key="revoked")
    batch = Submitted.of(cluster, numbered(10))
    until(lambda: ("/v1/chat/completions", "theirs", "Bearer revoked") in server.seen)
    worker_for(cluster, server)
    assert batch.check() == {}
