import re

import pytest

from headrace.client import Client
from tests.support.batches import jsonl, request
from tests.support.cluster import API_KEY, until
from tests.support.messages import asking

OPEN_ROUTES = {"/healthz", "/metrics"}
BODIES = {"complete": {"part_ids": []}, "test": {"event_type": "job.failed"}}


def routes(cluster):
    paths = cluster.http.get("/openapi.json").json()["paths"]
    return [(method.upper(), path) for path, methods in paths.items() for method in methods if path not in OPEN_ROUTES]


@pytest.fixture(scope="module")
def ana(service):
    """An owner's key, and one of each thing that they can own."""
    key = service.key_for("ana")
    client = Client(service.url, key)
    form = {"files": {"file": jsonl([request("a", "my private prompt")]).encode()}, "data": {"purpose": "batch"}}
    file_id = client.request("POST", "/files", **form)["id"]
    job = client.wait(client.create_batch(file_id).id)
    upload = client.request("POST", "/uploads", {"filename": "f", "purpose": "batch", "bytes": 1, "mime_type": ""})
    ids = {"file_id": file_id, "job_id": job.id, "other_id": job.id, "batch_id": job.id, "upload_id": upload["id"]}
    ids["row_id"] = next(client.rows(job.id))["id"]
    ids["webhook_endpoint_id"] = client.webhooks.create("http://127.0.0.1:1/", event_types=["job.expired"])["id"]
    ids["message_batch_id"] = client.request("POST", "/messages/batches", {"requests": [asking("a")]})["id"]
    return key, ids


@pytest.mark.parametrize("key", [None, "hr-wrong"])
def test_every_route_needs_a_key(cluster, ana, key):
    http = cluster.http_as(key)
    assert len(routes(cluster)) > 20
    for method, path in routes(cluster):
        reply = http.request(method, path.format(**ana[1], model="fake", place=1))
        assert (reply.status_code, reply.json()["error"]["code"]) == (401, "invalid_api_key"), path


def test_no_route_shows_another_owners_things(cluster, ana):
    key, ids = ana
    bob = cluster.http_as(cluster.key_for("bob"))
    for method, path in routes(cluster):
        if re.search(r"\{\w+_id\}", path):
            body = BODIES.get(path.rpartition("/")[2])
            assert bob.request(method, path.format(**ids, place=1), json=body).status_code == 404, path
        elif method == "GET":
            assert not any(thing in bob.get(path.format(model="fake")).text for thing in ids.values()), path
    for route in ("/v1/jobs", "/v1/jobs/preview"):
        assert (
            "No such file" in bob.post(route, json={"input": ids["file_id"], "model": "fake", "prompt": "{{ a }}"}).text
        )
    batch = {"input_file_id": ids["file_id"], "endpoint": "/v1/chat/completions", "completion_window": "24h"}
    theft = bob.post("/v1/batches", json=batch).json()["id"]
    assert until(lambda: cluster.client.job(theft).errors)[0].param == "file_id"
    for viewer in (cluster.http_as(key), cluster.http):
        assert viewer.get(f"/v1/jobs/{ids['job_id']}/results").status_code == 200


def test_a_prefix_belongs_to_its_owner(cluster, ana):
    cluster.lake.put("ana/t.csv", b"a\n1\n")
    spec = {"input": "s3://lake/ana/t.csv", "model": "fake", "prompt": "{{ a }}"}
    statuses = [
        cluster.http_as(key).post("/v1/jobs", json=spec).status_code
        for key in (ana[0], API_KEY, cluster.key_for("bob"))
    ]
    assert statuses == [200, 200, 403]


def test_rotating_a_key_keeps_the_owners_jobs(cluster, ana):
    made = cluster.command("keys", "create", "ana")
    http, key_id = cluster.http_as(made.stdout.strip()), re.search(r"key_\w+", made.stderr)[0]
    job = f"/v1/jobs/{ana[1]['job_id']}"
    assert http.get(job).status_code == 200
    assert made.stdout.strip() not in str(cluster.db.all("SELECT keys::text, encode(digest, 'escape') FROM keys"))
    assert cluster.command("keys", "revoke", key_id).returncode == 0
    assert (http.get(job).status_code, cluster.http_as(ana[0]).get(job).status_code) == (401, 200)
    assert re.search(rf"{key_id} +ana +[\d-]+ +[\d-]+", cluster.command("keys", "list").stdout)


def test_limits_on_jobs_and_bytes_are_clear_429s(cluster):
    http = cluster.http_as(cluster.key_for("small"))

    def upload(content):
        return http.post("/v1/files", files={"file": content}, data={"purpose": "batch"})

    file_id = upload(jsonl([request("a", model="idle")]).encode()).json()["id"]
    batch = {"input_file_id": file_id, "endpoint": "/v1/chat/completions", "completion_window": "24h"}
    *allowed, too_many = (http.post("/v1/batches", json=batch) for _ in range(3))
    big = upload(b"x" * 150_000)
    too_big = upload(b"x" * 150_000)
    assert [reply.status_code for reply in (*allowed, big, too_many, too_big)] == [200, 200, 200, 429, 429]
    assert "max_queued_jobs" in too_many.text and "max_stored_bytes" in too_big.text
    http.delete(f"/v1/files/{big.json()['id']}")
    assert upload(b"x" * 150_000).status_code == 200


def test_the_request_rate_is_limited_for_each_owner(cluster):
    http = cluster.http_as(cluster.key_for("hasty"))
    first, second = http.get("/v1/models"), http.get("/v1/models")
    assert (first.status_code, second.status_code, second.headers["retry-after"]) == (200, 429, "1")
    assert cluster.http.get("/v1/models").status_code == 200


def test_no_prompt_or_secret_reaches_a_log(cluster, ana):
    logs = cluster.logs()
    secrets = [ana[0], API_KEY, *cluster.servers.handed_out()]
    assert f'"job": "{ana[1]["job_id"]}"' in logs
    assert not [text for text in ("my private prompt", *secrets) if text in logs]
