import csv
import gzip
import io
import json
import time
from types import SimpleNamespace

import httpx
import openai
import pytest
from openai.types import Batch

from headrace.storage.postgres import catalog
from headrace.storage.postgres.keys import OPERATOR
from headrace.storage.s3 import server
from tests.support.batches import CHAT, Submitted, cause_of, finish, jsonl, numbered, outcome, request, text_of
from tests.support.cluster import until
from tests.support.fake_engine import answer_to


def create(cluster, content, **fields):
    fields = {"endpoint": CHAT, "completion_window": "24h", **fields}
    return cluster.openai.batches.create(input_file_id=cluster.upload(content), **fields)


def faults_of(cluster, content):
    batch, output, errors = finish(cluster, content)
    assert (batch.status, output, errors) == ("failed", [], [])
    assert batch.failed_at
    return batch.errors.data


def test_a_batch_has_openais_shape_from_start_to_end(cluster):
    metadata = {"note": "nul \x00 and <b>"}
    new = create(cluster, jsonl([request("a", model="gpt-4o-mini"), request("b", "REFUSE")]), metadata=metadata)
    assert (new.status, new.request_counts.total, new.expires_at - new.created_at) == ("validating", 0, 86400)
    batch, output, errors = outcome(cluster, new.id)
    reply = cluster.http.get(f"/v1/batches/{new.id}")
    assert reply.json().keys() == Batch.model_fields.keys()
    assert Batch.model_validate(reply.json(), strict=True).metadata == metadata
    assert reply.headers["x-request-id"].startswith("req_")
    assert batch.created_at <= batch.in_progress_at <= batch.finalizing_at <= batch.completed_at
    assert (batch.model, batch.usage.total_tokens, batch.usage.input_tokens_details.cached_tokens) == ("fake", 13, 4)
    assert [list(line) for line in output + errors] == [["id", "custom_id", "response", "error"]] * 2
    assert (errors[0]["error"], errors[0]["response"]["status_code"]) == (None, 400)
    assert errors[0]["response"]["body"]["error"].keys() == {"message", "type", "param", "code"}
    file = cluster.openai.files.retrieve(batch.output_file_id)
    assert (file.purpose, file.filename) == ("batch_output", f"{batch.id}_output.jsonl")


def test_batches_page_newest_first(cluster):
    made = [create(cluster, jsonl([request("a")])).id for _ in range(5)]
    listed = [batch.id for batch in cluster.openai.batches.list(limit=2)]
    assert listed[:5] == made[::-1]
    assert len(set(listed)) == len(listed)


def test_models_are_listed_with_their_aliases(cluster):
    assert [model.id for model in cluster.openai.models.list()] == ["fake", "gpt-4o-mini", "idle", "hosted"]
    assert cluster.openai.models.retrieve("fake").object == "model"
    with pytest.raises(openai.NotFoundError):
        cluster.openai.models.retrieve("org/nope")


@pytest.mark.parametrize(
    ("change", "code", "param"),
    [
        ({"endpoint": "/v1/moderations"}, "invalid_value", "endpoint"),
        ({"completion_window": "soon"}, "invalid_value", "completion_window"),
        ({"completion_window": "0s"}, "invalid_value", "completion_window"),
        ({"metadata": {"k": 1}}, "invalid_type", "metadata.k"),
        ({"metadata": {"k": "v" * 513}}, "invalid_value", "metadata.k"),
        (
            {"output_expires_after": {"anchor": "created_at"}},
            "missing_required_parameter",
            "output_expires_after.seconds",
        ),
    ],
)
def test_a_bad_parameter_is_a_400(cluster, change, code, param):
    with pytest.raises(openai.BadRequestError) as refusal:
        create(cluster, "{}", **change)
    assert (refusal.value.type, refusal.value.code, refusal.value.param) == ("invalid_request_error", code, param)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"[" * 500, 400, "nests deeper"),
        (b" " * (5 * 2**20), 413, "max_body_bytes"),
        (b'{"a": "\\ud83d"}', 400, "JSON"),
    ],
    ids=["deep", "large", "surrogate"],
)
def test_a_body_past_a_limit_is_refused(cluster, body, status, words):
    reply = cluster.http.post("/v1/batches", content=body)
    assert reply.status_code == status
    assert words in reply.json()["error"]["message"]


def test_a_missing_file_fails_the_batch(cluster):
    batch = outcome(cluster, cluster.client.create_batch("file-nope").id)[0]
    assert [(e.code, e.param, e.line) for e in batch.errors.data] == [("invalid_request", "file_id", None)]


SAVED_AS = {
    "bom, crlf and blanks": lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n\r\n  \r\n").strip().encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 with no bom": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "carriage returns": lambda text: text.replace("\n", "\r").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("saved", SAVED_AS)
def test_a_file_is_read_however_it_was_saved(cluster, saved):
    text = "".join(json.dumps(request(name, "Un thé?"), ensure_ascii=False) + "\n" for name in "ab")
    _, output, errors = finish(cluster, SAVED_AS[saved](text))
    assert ([text_of(line) for line in output], errors) == ([answer_to("Un thé?")] * 2, [])


def test_unicode_line_breaks_neither_split_input_nor_output(cluster):
    rows = [request("a\u2028b", "SAY one\u2028two\x85three 😀"), request("c")]
    batch, output, _ = finish(cluster, "\n".join(json.dumps(row, ensure_ascii=False) for row in rows))
    assert cluster.openai.files.content(batch.output_file_id).content.isascii()
    assert [line["custom_id"] for line in output] == ["a\u2028b", "c"]
    assert text_of(output[0]) == "one\u2028two\x85three 😀"


def test_nul_passes_and_a_lone_surrogate_fails_its_row(cluster):
    rows = [request("a\x00", "x\x00y"), request("b", "half \ud83d pair"), request("c\udc00")]
    batch, output, errors = finish(cluster, jsonl(rows))
    assert [line["custom_id"] for line in output] == ["a\x00", "c\udc00"]
    assert errors[0]["response"]["status_code"] == 400
    assert "lone surrogate, \\ud83d" in errors[0]["response"]["body"]["error"]["message"]
    assert {row["custom_id"] for row in cluster.client.rows(batch.id)} == {"a\x00", "b", "c\udc00"}


def test_a_repeated_id_names_both_lines(cluster):
    content = jsonl([request("a", "first"), request("b")]) + "\n" + jsonl([request("a", "second")])
    (fault,) = faults_of(cluster, content)
    assert (fault.code, fault.line) == ("duplicate_custom_id", 4)
    assert "of line 1" in fault.message
    _, output, errors = finish(cluster, content, skip_invalid_lines=True)
    assert [text_of(output[0]), len(output), *map(cause_of, errors)] == [answer_to("first"), 2, "duplicate_custom_id"]


def test_every_bad_line_is_reported_or_skipped(cluster):
    no_messages = request("h")
    del no_messages["body"]["messages"]
    lines = [
        (json.dumps(request("a")), None),
        (json.dumps(request("b"))[:-9], ("invalid_json_line", None)),
        (json.dumps(request("c", stream=True)), ("streaming_unsupported", "body.stream")),
        (json.dumps(request("d", url="/v1/embeddings")), ("invalid_url", "url")),
        (json.dumps(request("e", model="nope")), ("model_not_found", "body.model")),
        (json.dumps(request("f", model="idle")), ("mismatched_model", "body.model")),
        (json.dumps({**request("g"), "method": None}), ("missing_required_parameter", "method")),
        (json.dumps(no_messages), ("invalid_request", "body.messages")),
        (json.dumps(request("i", temperature=float("nan"))), ("invalid_json_line", None)),
        ("[" * 200 + "]" * 200, ("invalid_json_line", None)),
    ]
    content = "\n".join(line for line, _ in lines)
    wanted = [(*fault, n) for n, (_, fault) in enumerate(lines, 1) if fault]
    assert [(e.code, e.param, e.line) for e in faults_of(cluster, content)] == wanted
    batch, output, errors = finish(cluster, content, skip_invalid_lines=True)
    assert (len(output), batch.request_counts.failed) == (1, len(wanted))
    assert [cause_of(line) for line in errors] == [code for code, *_ in wanted]
    assert [line["custom_id"] for line in errors[:2]] == [None, "c"]


def test_an_empty_file_and_an_endless_line_are_refused(cluster):
    assert [fault.code for fault in faults_of(cluster, "\n \n")] == ["empty_file"]
    (fault,) = faults_of(cluster, jsonl([request("a"), request("b", "x" * 2**21)]))
    assert (fault.code, fault.line) == ("line_too_long", 2)


def test_media_is_not_fetched_from_an_unlisted_host(cluster):
    image = [{"type": "image_url", "image_url": {"url": f"{cluster.url}/x.png"}}]
    _, output, errors = finish(cluster, jsonl([request("a", image), request("b")]))
    assert (len(output), cause_of(errors[0]), errors[0]["response"]["status_code"]) == (1, "media_url_not_allowed", 400)


def test_a_body_arrives_unchanged_but_for_the_servers_own_fields(cluster):
    schema = {"properties": {"why": {}, "answer": {}}, "maximum": 2**70}
    row = request("a", "ECHO", response_format=schema, stop=None, max_tokns=3, priority=-5)
    batch, output, _ = finish(cluster, jsonl([row]))
    del row["body"]["priority"]
    assert json.dumps(output[0]["response"]["body"]["request"]) == json.dumps(row["body"])
    unknown, owned = cluster.client.job(batch.id).warnings
    assert "'max_tokns' (first on line 1) is unknown" in unknown
    assert "'priority' (first on line 1) belongs to the server" in owned


def test_only_rows_that_must_agree_are_folded(cluster):
    rows = [request(f"g{n}", "fold me", temperature=0) for n in range(2500)]
    rows += [request(f"s{n}", "sample me", temperature=1) for n in range(3)] + [request("d1", "x"), request("d2", "x")]
    batch, output, _ = finish(cluster, jsonl(rows))
    assert [line["custom_id"] for line in output] == [row["custom_id"] for row in rows]
    runs = cluster.engine_runs()
    assert [runs.count(answer_to(prompt)) for prompt in ("fold me", "sample me")] == [3, 3]
    assert (batch.request_counts.completed, batch.usage.output_tokens) == (2505, 3 * 8)
    assert cluster.client.job(batch.id).raw["speed"]["rows_folded"] == 2497


def test_a_job_shows_live_counts_and_then_a_presigned_download(cluster):
    batch = Submitted.of(cluster, [*numbered(40), "WAIT", "REFUSE"])
    batch.reach(40)
    until(lambda: batch.job.request_counts.failed)
    job = batch.job
    assert (job.status, job.download_url, job.request_counts.total) == ("in_progress", None, 42)
    assert job.rows_per_second > 0 and job.eta_seconds > 0
    assert [(error.code, error.count) for error in job.errors] == [("invalid_request", 1)]
    assert cluster.http.get(f"/v1/jobs/{job.id}/results").status_code == 409
    cluster.gate.touch()
    batch.check()
    chart = cluster.http.get(f"/v1/jobs/{job.id}/throughput").json()
    assert sum(chart["rows_per_second"]) * chart["step_seconds"] == pytest.approx(42, rel=0.02)
    download = httpx.get(batch.job.download_url, trust_env=False).text
    assert [json.loads(line)["custom_id"] for line in download.splitlines()] == [str(n) for n in range(42)]
    assert cluster.http.get(f"/v1/jobs/{job.id}/results").text == download
    table = list(csv.DictReader(io.StringIO(cluster.http.get(f"/v1/jobs/{job.id}/results?format=csv").text)))
    assert table[0] == {"custom_id": "0", "output": answer_to("row 0"), "finish_reason": "stop", "error": ""}
    remote = cluster.http.get(f"/v1/jobs/{job.id}", headers={"host": "headrace.example"})
    assert remote.json()["download_url"] is None


def test_the_first_few_rows_promise_no_time(cluster):
    batch = Submitted.of(cluster, ["first", "WAIT 1", "WAIT 2"])
    batch.reach(1)
    assert (batch.job.rows_per_second > 0, batch.job.eta_seconds) == (True, None)


def test_a_download_url_is_reused_for_a_minute_and_still_lasts_an_hour(cluster, monkeypatch):
    def url_at(now, key="a"):
        monkeypatch.setattr(server, "time", SimpleNamespace(time=lambda: now))
        return httpx.URL(cluster.store.download_url(key, "results.jsonl"))

    first = url_at(0)
    time.sleep(1)  # A signature is dated to the second.
    assert url_at(59) == first != url_at(60)
    assert url_at(59, "b").path != first.path
    assert int(first.params["X-Amz-Expires"]) - 59 >= 3600


def test_rows_page_in_recorded_order_while_the_job_runs(cluster):
    batch = Submitted.of(cluster, [*numbered(50), "WAIT", "REFUSE"])
    until(lambda: len(list(cluster.client.rows(batch.id))) == 51)
    early, after = [], {}
    while (page := cluster.client.request("GET", f"/jobs/{batch.id}/rows", params={"limit": 7, **after}))["data"]:
        early += page["data"]
        after = {"after": page["last_id"]}
        assert page["has_more"] == (len(early) < 51)
    cluster.gate.touch()
    batch.check()
    late = list(cluster.client.rows(batch.id, after=early[-1]["id"]))
    assert [(row["row"], row["prompt"][0]["content"], row["output"]) for row in late] == [
        (51, "WAIT", answer_to("WAIT"))
    ]
    assert sorted(row["row"] for row in early + late) == list(range(1, 53))
    assert [row["row"] for row in cluster.client.rows(batch.id, error="invalid_request")] == [52]


def test_with_no_worker_a_job_waits_says_so_and_can_be_cancelled(cluster):
    batch = Submitted.of(cluster, numbered(3), model="idle")
    assert until(lambda: batch.job.waiting_reason) == "No worker is running for the model 'idle'."
    assert cluster.http.delete(f"/v1/jobs/{batch.id}").status_code == 409
    assert cluster.openai.batches.cancel(batch.id).cancelling_at
    assert set(batch.check("cancelled").values()) == {"batch_cancelled"}
    assert cluster.openai.batches.cancel(batch.id).status == "cancelled"


def test_a_completed_batch_cannot_be_cancelled(cluster):
    batch = finish(cluster, jsonl([request("a")]))[0]
    with pytest.raises(openai.ConflictError) as refusal:
        cluster.openai.batches.cancel(batch.id)
    assert refusal.value.code is None


def test_a_window_is_enforced_unless_it_is_the_sdks_own(cluster):
    forced = Submitted.of(cluster, ["WAIT"])
    cluster.db.all("UPDATE jobs SET expires_at = now() WHERE id = :id", id=forced.id)
    chosen = Submitted.of(cluster, [*numbered(5), "WAIT"], completion_window="1h30m")
    chosen.reach(5)
    cluster.db.all("UPDATE jobs SET expires_at = expires_at - interval '90 min' WHERE id = :id", id=chosen.id)
    assert chosen.check("expired") == {"WAIT": "batch_expired"}
    assert forced.job.status == "in_progress"


def test_an_idempotency_key_makes_one_job(cluster):
    file_id = cluster.upload(jsonl([request("a")]))
    first, again = (cluster.client.create_batch(file_id, idempotency_key="once").id for _ in range(2))
    assert first == again
    body = {"input_file_id": file_id, "endpoint": CHAT, "completion_window": "2h"}
    assert cluster.http.post("/v1/batches", json=body, headers={"idempotency-key": "once"}).status_code == 409


def test_a_batchs_retry_keeps_whole_answers_and_reruns_the_rest(cluster):
    rows = [request("a", "keep me"), request("b", "LONG story"), request("c", "half \ud83d")]
    first = finish(cluster, jsonl(rows))[0]
    assert "no max_tokens wrote until a limit stopped them (1 so far)" in cluster.client.job(first.id).warnings[0]
    batch, output, errors = outcome(cluster, cluster.client.retry(first.id, params={"max_tokens": 99}).id)
    assert [text_of(line) for line in output] == [answer_to("keep me"), answer_to("LONG story")]
    assert [cause_of(line) for line in errors] == ["lone_surrogate"]
    assert (cluster.engine_runs().count(answer_to("keep me")), batch.usage.output_tokens) == (1, 3)


def test_azures_endpoint_runs(cluster):
    batch, output, _ = finish(cluster, jsonl([request("a", "Hi", url="/chat/completions")]), "/chat/completions")
    assert (batch.endpoint, text_of(output[0])) == (CHAT, answer_to("Hi"))


@pytest.mark.parametrize(
    ("url", "body", "cap"),
    [
        ("/v1/audio/transcriptions", {"file_url": "data:audio/wav;base64,AAAA"}, "max_completion_tokens"),
        ("/v1/responses", {}, "max_output_tokens"),
    ],
)
def test_a_retry_takes_max_tokens_for_the_cap_of_any_kind_of_row(cluster, url, body, cap):
    prompt = "prompt" if body else "input"
    line = {"custom_id": "a", "method": "POST", "url": url, "body": {"model": "fake", prompt: "REFUSE", **body}}
    job = cluster.client.wait(cluster.client.create_batch(cluster.upload(jsonl([line])), url))
    retry = cluster.client.retry(job, params={"max_tokens": 7})
    assert catalog.get(cluster.db, OPERATOR, retry.id).kind.row_params == {cap: 7}
