"""Requests that are sent together or sent again, and what a retry keeps."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.api.routes.test_jobs import PROMPT, create, ended, results, tickets
from tests.support.batches import CHAT, jsonl, request
from tests.support.cluster import until


def test_only_one_of_the_jobs_sent_together_gets_an_output_prefix(cluster):
    uri = f"s3://lake/shared/{uuid.uuid4().hex}/out"
    spec = {"input": cluster.upload(tickets("x")), "model": "idle", "prompt": PROMPT}

    def submit(place):
        return cluster.http.post("/v1/jobs", json=spec | {"output": {"uri": place}})

    with ThreadPoolExecutor(6) as pool:
        won, *lost = sorted(pool.map(submit, [uri, f"{uri}/"] * 3), key=lambda reply: reply.status_code)
    lost.append(submit(uri.removesuffix("out")))
    assert won.status_code == 200
    assert {(reply.status_code, reply.json()["error"]["param"]) for reply in lost} == {(400, "output.uri")}
    assert submit(f"{uri}-2").status_code == 200


class LosingFirstReply(httpx.HTTPTransport):
    lost = None

    def handle_request(self, request):
        response = super().handle_request(request)
        if self.lost is None:
            self.lost = json.loads(response.read())
            raise httpx.ReadError("The reply was lost.")
        return response


def test_a_create_that_the_sdk_repeats_makes_one_batch(cluster):
    key, transport = cluster.key_for("repeater"), LosingFirstReply()
    usual = cluster.openai_as(key)
    file = usual.files.create(file=("in", jsonl([request("0", model="idle")]).encode()), purpose="batch")
    asked = {"input_file_id": file.id, "endpoint": CHAT, "completion_window": "24h"}
    batch = usual.with_options(http_client=httpx.Client(transport=transport, trust_env=False)).batches.create(**asked)
    assert [batch.id] == [transport.lost["id"]] == [listed.id for listed in usual.batches.list()]
    assert usual.batches.create(**asked).id != batch.id


def test_a_try_that_follows_a_429_is_not_taken_for_a_repeat(cluster):
    http = cluster.http_as(cluster.key_for("brisk"))
    asked = {"input_file_id": "file-none", "endpoint": CHAT, "completion_window": "24h"}
    made = set()
    while (reply := http.post("/v1/batches", json=asked)).status_code == 200:
        made.add(reply.json()["id"])
    assert made and reply.status_code == 429
    again = until(
        lambda: http.post("/v1/batches", json=asked, headers={"x-stainless-retry-count": "1"}).json().get("id")
    )
    assert again not in made


def test_a_retry_on_another_model_says_which_model_answered_each_row(cluster):
    first = ended(cluster, create(cluster, tickets("whole", "LONG", "REFUSE")))
    batch = cluster.client.create_batch(cluster.upload(jsonl([request("a", "whole"), request("b", "LONG")])))
    worker = cluster.worker("idle", options={"revision": "larger"})
    try:
        changes = {"model": "idle", "params": {"max_tokens": 99}}
        uri = f"s3://lake/shared/{uuid.uuid4().hex}"
        retry = ended(cluster, cluster.client.retry(first.id, output={"uri": uri}, **changes))
        batch = ended(cluster, cluster.client.retry(ended(cluster, batch).id, **changes))
    finally:
        cluster.stop_roles([worker])
        cluster.db.all("DELETE FROM workers WHERE model = 'idle'")
    assert [row["model"] for row in results(cluster, retry)] == ["fake", "idle", None]
    assert results(cluster, batch, "parquet")["model"].to_pylist() == ["fake", "idle"]
    assert {row["row"]: row["model"] for row in cluster.client.rows(retry.id)} == {1: "fake", 2: "idle", 3: None}
    kept = [{"job_id": first.id, "model": "fake", "revision": "one", "rows": 1}]
    manifest = httpx.get(retry.download_url, trust_env=False).json()
    assert (retry.raw["kept_from"], manifest["kept_from"], retry.raw["model_revision"]) == (kept, kept, None)
    assert (retry.raw["output_columns"]["model"], manifest["columns"][-1]) == ("model", "model")
    assert "kept from earlier jobs" in retry.warnings[0]


def test_a_retrys_cap_replaces_the_jobs_under_either_name(cluster):
    job = ended(cluster, create(cluster, tickets("LONG ECHO"), params={"max_completion_tokens": 5}))
    retry = ended(cluster, cluster.client.retry(job.id, params={"max_tokens": 99}))
    (row,) = cluster.client.rows(retry.id)
    assert {name: cap for name, cap in row["response"]["body"]["request"].items() if "max" in name} == {
        "max_tokens": 99
    }
    assert "model" not in results(cluster, retry)[0]


def test_an_output_that_cannot_be_written_is_refused_before_any_row_runs(cluster):
    def set_rights(verb):
        key = cluster.services.settings.s3_access_key
        bucket = cluster.bucket_id("lake")
        cluster.servers.garage_admin("bucket", verb, "--write", bucket, "--key", key).check_returncode()

    folder = f"shared/{uuid.uuid4().hex}/"
    spec = {"input": cluster.upload(tickets("x")), "model": "fake", "prompt": PROMPT}
    spec["output"] = {"uri": f"s3://lake/{folder}"}
    set_rights("deny")
    try:
        error = cluster.http.post("/v1/jobs", json=spec).json()["error"]
    finally:
        set_rights("allow")
    assert (error["code"], error["param"]) == ("s3_refused", "output.uri")
    assert f"could not be written to s3://lake/{folder}" in error["message"] and "AccessDenied" in error["message"]
    assert cluster.engine_runs() == []

    assert cluster.http.post("/v1/jobs/preview", json=spec).status_code == 200
    assert [*cluster.lake.under(folder), *cluster.lake.unfinished_uploads(folder)] == []
