"""Anthropic's Message Batches, through its unmodified SDK."""

import json
import secrets
from dataclasses import replace

import anthropic
import httpx2
import pytest
from fastapi.testclient import TestClient

from headrace.api.app import create_app
from headrace.client import JobWarning
from headrace.jobs.endpoints.media import data_url
from headrace.storage.postgres.transitions import jobs
from tests.support.batches import finish, jsonl
from tests.support.cluster import API_KEY, until
from tests.support.fake_engine import answer_to
from tests.support.media import claiming, picture
from tests.support.messages import asking, batches_of, ended, image, run
from tests.support.receiver import Receiver

PATH = "/v1/messages/batches"


@pytest.fixture
def key(cluster):
    return cluster.key_for(secrets.token_hex(4))


@pytest.fixture
def batches(cluster, key):
    return batches_of(cluster, key)


def stored_files(cluster):
    return {item.key for item in cluster.store.under("files/")}


def causes(results):
    return {name: result.error.error.code for name, result in results.items() if result.type == "errored"}


def test_a_batch_from_create_to_delete(cluster, key, batches):
    batch = batches.create(requests=[asking("b", "WAIT"), asking("a", "SAY 水\u2028車", model="gpt-4o-mini")])
    assert (batch.processing_status, batch.request_counts.processing, batch.results_url) == ("in_progress", 2, None)
    assert (batch.expires_at - batch.created_at).total_seconds() == 24 * 3600
    until(lambda: cluster.client.job(batch.id).request_counts.completed == 1)
    assert batches.retrieve(batch.id).request_counts == batch.request_counts
    with pytest.raises(anthropic.BadRequestError, match="has not ended"):
        batches.delete(batch.id)
    cluster.gate.touch()
    counts, results = ended(batches, batch.id)
    assert counts == {"succeeded": 2}
    assert [(name, r.message.content[0].text) for name, r in results.items()] == [
        ("b", answer_to("WAIT")),
        ("a", "水\u2028車"),
    ]
    assert batches.cancel(batch.id).cancel_initiated_at is None
    openai = cluster.openai_as(key)
    assert (list(openai.files.list()), list(openai.batches.list())) == ([], [])
    (file_id,) = cluster.db.one("SELECT input_file_id FROM jobs WHERE id = :id", id=batch.id)
    assert batches.delete(batch.id).message_batch_id == batch.id
    assert [key for key in cluster.objects() if batch.id in key or file_id in key] == []
    with pytest.raises(anthropic.NotFoundError):
        batches.retrieve(batch.id)


def test_a_fault_in_params_fails_its_own_request(batches):
    counts, results = run(
        batches,
        [
            asking("unknown-model", model="claude-0"),
            asking("good"),
            asking("no-messages", messages=None),
            asking("streams", stream=True),
            asking("refused", "REFUSE"),
            asking("raises", "RAISE"),
        ],
    )
    assert counts == {"succeeded": 1, "errored": 5}
    types = [result.error.error.type for result in results.values() if result.type == "errored"]
    assert types == ["not_found_error", *["invalid_request_error"] * 3, "api_error"]
    assert results["no-messages"].error.error.message == "Request 3 has no messages in its params."


def test_images_keep_to_the_hosts_prefixes_and_limits(cluster, batches):
    def at(url):
        return {"type": "image", "source": {"type": "url", "url": url}}

    cluster.lake.put("shared/red", picture("red"))
    vast = image("red")
    vast["source"]["data"] = data_url(claiming(20_000, 20_000)).partition(",")[2]
    blocks = {
        "inline": image("red"),
        "stored": at("s3://lake/shared/red"),
        "elsewhere": at("https://images.example/a.png"),
        "inner": {"type": "tool_result", "tool_use_id": "a", "content": [at("s3://lake/ana/red")]},
        "vast": vast,
    }
    _, results = run(batches, [asking(name, [block]) for name, block in blocks.items()])
    seen = answer_to(data_url(picture("red"), "image/png"))
    assert [results[name].message.content[0].text for name in ("inline", "stored")] == [seen, seen]
    assert causes(results) == {
        "elsewhere": "media_url_not_allowed",
        "inner": "media_url_not_allowed",
        "vast": "media_too_large",
    }


def test_cancel_keeps_what_was_answered_and_a_retry_does_the_rest(cluster, batches):
    batch = batches.create(requests=[asking("a"), asking("b", "WAIT"), asking("c", "LONG")])
    until(lambda: cluster.client.job(batch.id).request_counts.completed == 2)
    cancelled = batches.cancel(batch.id)
    assert cancelled.processing_status == "canceling" and cancelled.cancel_initiated_at
    assert ended(batches, batch.id)[0] == {"succeeded": 2, "canceled": 1}
    cluster.gate.touch()
    retry = cluster.client.retry(batch.id, params={"max_tokens": 100})
    counts, results = ended(batches, retry.id)
    assert (counts, results["c"].message.stop_reason) == ({"succeeded": 3}, "end_turn")
    assert cluster.engine_runs().count(answer_to("Name a colour.")) == 1


def test_requests_that_outlast_an_enforced_window_are_expired(cluster, batches):
    batch = batches.create(requests=[asking("a", model="idle")])
    until(lambda: cluster.client.job(batch.id).status == "in_progress")
    cluster.db.all("UPDATE jobs SET expires_at = now() WHERE id = :id", id=batch.id)
    assert jobs.expire_overdue(cluster.db, batch.id) == []
    cluster.db.all("UPDATE jobs SET window_enforced = true WHERE id = :id", id=batch.id)
    assert ended(batches, batch.id)[0] == {"expired": 1}


def test_a_job_that_fails_as_a_whole_still_answers_each_request_and_so_does_its_retry(cluster, batches):
    batch = batches.create(requests=[asking(name, model="idle") for name in "ab"])
    until(lambda: cluster.client.job(batch.id).status == "in_progress")
    models = {"idle": cluster.models["idle"] | {"options": {"kinds": ["/classify"]}}}
    worker = cluster.start("worker", "--model", "idle", models=models)
    try:
        assert causes(ended(batches, batch.id)[1]) == {"a": "wrong_kind", "b": "wrong_kind"}
        with pytest.raises(anthropic.BadRequestError, match="does not serve /v1/messages"):
            batches.create(requests=[asking("a", model="idle")])
    finally:
        cluster.stop_roles([worker])
        cluster.db.all("DELETE FROM workers WHERE model = 'idle'")
    retry = cluster.client.retry(batch.id, model="fake")
    assert ended(batches, retry.id)[0] == {"succeeded": 2}
    cluster.db.all("UPDATE jobs SET status = 'cancelled', outcomes_key = NULL WHERE id = :id", id=retry.id)
    assert ended(batches, retry.id)[0] == {"canceled": 2}


def test_it_is_an_ordinary_job(cluster):
    batches, client = batches_of(cluster), cluster.client
    with Receiver() as receiver:
        endpoint = client.webhooks.create(receiver.url)
        rows = [asking("a", "SAY yes", system="Be brief.", service_tier="auto"), asking("b", "LONG")]
        job = client.wait(batches.create(requests=rows, extra_body={"priority": 7}).id)
        until(lambda: any(job.id.encode() in call.body for call in receiver.calls))
        client.webhooks.delete(endpoint["id"])
    assert (job.raw["kind"], job.raw["priority"], job.raw["speed"]["rows_cut_off"]) == ("message_batch", 7, 1)
    assert (job.raw["usage"]["input_tokens"], job.raw["speed"]["prompt_tokens_cached"]) == (20, 8)
    assert job.warnings == ["The field 'service_tier' (first on request 1) is unknown to vLLM, which ignores it."]
    first, second = sorted(client.rows(job.id), key=lambda row: row["row"])
    assert ([message["role"] for message in first["prompt"]], second["finish_reason"]) == (["system", "user"], "length")
    with pytest.warns(JobWarning, match="upstream_failed"):
        chained = client.run(job.id, model="fake", prompt="SAY {{ custom_id }} {{ output }}", output_column="again")
    assert chained["again"].to_pylist() == ["a yes", None]


def test_a_batch_file_takes_messages_too(cluster):
    line = {"custom_id": "a", "method": "POST", "url": "/v1/messages", "body": asking("a", "SAY yes")["params"]}
    _, (answer,), _ = finish(cluster, jsonl([line]), "/v1/messages")
    assert answer["response"]["body"]["content"][0]["text"] == "yes"


def test_the_list_pages_both_ways(batches):
    ids = [batches.create(requests=[asking("a", model="idle")]).id for _ in range(5)][::-1]
    assert [batch.id for batch in batches.list(limit=2)] == ids
    assert [batch.id for batch in batches.list(limit=2, after_id=ids[1])] == ids[2:]
    assert [batch.id for batch in batches.list(limit=2, before_id=ids[3])] == [ids[1], ids[2], ids[0]]


def test_errors_have_anthropics_envelope(cluster, batches):
    with pytest.raises(anthropic.AuthenticationError) as refused:
        batches_of(cluster, "hr-wrong").list()
    error = {"type": "authentication_error", "message": "The API key is wrong.", "code": "invalid_api_key"}
    assert refused.value.body == {"type": "error", "error": error, "request_id": refused.value.request_id}
    with pytest.raises(anthropic.BadRequestError, match=r"Invalid 'limit'.*invalid_request_error"):
        batches.list(limit=1001)
    assert cluster.http.post("/v1/messages", json={}).json()["error"]["type"] == "not_found_error"


def test_a_key_may_be_in_either_header_beside_a_gateways(cluster):
    http = cluster.http_as(None)
    offers = [
        {"x-api-key": API_KEY},
        {"x-api-key": API_KEY, "authorization": "Bearer gateway"},
        {"x-api-key": "gateway", "authorization": f"Bearer {API_KEY}"},
        {"x-api-key": "gateway"},
    ]
    assert [http.get(PATH, headers=headers).status_code for headers in offers] == [200, 200, 200, 401]


def test_a_refused_create_names_its_place_and_leaves_nothing(cluster, batches):
    before = stored_files(cluster)
    with pytest.raises(anthropic.BadRequestError, match=r"requests\.2\.custom_id: .* of requests\.0"):
        batches.create(requests=[asking(name) for name in "aba"])
    with pytest.raises(anthropic.RateLimitError, match="max_stored_bytes"):
        batches_of(cluster, cluster.key_for("small")).create(requests=[asking("a", "x" * 300_000)])
    assert (list(batches.list()), stored_files(cluster) - before) == ([], set())


def test_a_create_past_the_limit_on_jobs_leaves_nothing(cluster):
    batches = batches_of(cluster, cluster.key_for("single"))
    batches.create(requests=[asking("a", model="idle")])
    before = stored_files(cluster)
    with pytest.raises(anthropic.RateLimitError, match="max_queued_jobs"):
        batches.create(requests=[asking("b", model="idle")])
    assert stored_files(cluster) <= before


def test_a_create_past_256_mib_is_refused_with_or_without_its_length(cluster):
    def body():
        return (b" " * 2**20 for _ in range(257))

    for headers in ({}, {"content-length": str(257 * 2**20)}):
        reply = cluster.http.post(PATH, content=body(), headers=headers)
        assert (reply.status_code, reply.json()["error"]["type"]) == (413, "request_too_large")
        assert "268,435,456 bytes, the limit" in reply.text


class Proxy(httpx2.HTTPTransport):
    """It serves under another host and a prefix, and tells the service of neither. It loses its first reply."""

    def __init__(self, port):
        super().__init__()
        self.port, self.lost = port, None

    def handle_request(self, request):
        assert str(request.url).startswith("https://gateway.example/llm/v1/")
        path = request.url.raw_path.removeprefix(b"/llm")
        request.url = httpx2.URL(scheme="http", host="127.0.0.1", port=self.port, raw_path=path)
        request.headers["host"] = f"127.0.0.1:{self.port}"
        response = super().handle_request(request)
        if self.lost is None:
            self.lost = json.loads(response.read())
            raise httpx2.ReadError("The reply was lost.")
        return response


def test_behind_a_proxy_a_repeated_create_makes_one_batch_whose_results_can_be_fetched(cluster, key):
    proxy = Proxy(cluster.port)
    http = httpx2.Client(transport=proxy, trust_env=False)
    batches = batches_of(cluster, key, base_url="https://gateway.example/llm", http_client=http)
    assert run(batches, [asking("a")])[0] == {"succeeded": 1}
    assert [batch.id for batch in batches.list()] == [proxy.lost["id"]]

    path = f"{PATH}/{proxy.lost['id']}"
    forwarded = {"x-forwarded-proto": "https", "x-forwarded-host": "a.example, b", "x-forwarded-prefix": "/llm/"}
    urls = [cluster.http.get(path, headers=headers).json()["results_url"] for headers in ({}, forwarded)]
    assert urls == [f"{cluster.url}{path}/results", f"https://a.example/llm{path}/results"]


def test_public_url_gives_every_caller_a_whole_address(cluster, batches):
    batch = batches.create(requests=[asking("a")])
    ended(batches, batch.id)
    settings = cluster.services.settings.model_copy(update={"public_url": "https://a.example/llm/"})
    http = TestClient(create_app(replace(cluster.services, settings=settings)))
    reply = http.get(f"{PATH}/{batch.id}", headers={"x-api-key": API_KEY, "x-stainless-lang": "python"})
    assert reply.json()["results_url"] == f"https://a.example/llm{PATH}/{batch.id}/results"
