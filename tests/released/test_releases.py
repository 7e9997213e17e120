"""What each release offered is still offered, and what it stored still opens."""

import json
import re
from itertools import filterfalse
from unittest.mock import ANY

import pytest

from headrace.client import ApiError, Client, HeadraceError, Misconfigured
from tests.released import surface
from tests.released.golden import RELEASES
from tests.released.scenes import HALF_DONE, MIXED
from tests.released.service import read

# CHANGELOG.md tells of each.
CHANGED = {
    "setting .retention_seconds has default 2592000",
    "POST /v1/jobs/{job_id}/retry body .max_total_tokens has minimum 1.0",
    "POST /v1/jobs/{job_id}/retry/preview body .max_total_tokens has minimum 1.0",
}
# These names were deleted, as CHANGELOG.md says: PART_BYTES, and all of `headrace.cli.client`.
DELETED = re.compile("PART_BYTES|under its first name")
REWORDED = ("budget_exceeded", "upstream_failed")


@pytest.fixture(scope="module", params=RELEASES)
def release(request, open_release):
    return open_release(request.param)


def as_far_as(then, now):
    """`now`, less the fields that have been added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {name: as_far_as(then[name], value) for name, value in now.items() if name in then}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(as_far_as, then, now))
    return now


def is_job(reply):
    return isinstance(reply, dict) and reply.get("object") == "job"


def without_new_retries(release, now):
    """Other tests make those."""
    recorded = {request["id"] for request in release.requests.values()}
    return now | {"retries": [retry for retry in now["retries"] if retry in recorded]} if is_job(now) else now


def loosened(then):
    """A cause's message is prose, and test_keeping.py has what became of a file's expiry."""
    if is_job(then):
        return then | {
            "errors": [error | {"message": ANY} if error["code"] in REWORDED else error for error in then["errors"]]
        }
    is_file = isinstance(then, dict) and then.get("object") == "file"
    return then | {"expires_at": ANY} if is_file and then["expires_at"] == then["created_at"] + 30 * 86400 else then


def corrected(release, then):
    """In the first release, a job's speed counted the rows that it did not run, and a cancelled one had none."""
    if not (release.commit == "f3fcbdd" and is_job(then) and then["started_at"]):
        return then
    if then["status"] == "cancelled":
        return then | {"rows_per_second": ANY}
    rows = release.replies[f"/v1/jobs/{then['id']}/rows"]["data"]
    ran = sum(row["prompt"] is not None for row in rows)
    return then | {"rows_per_second": pytest.approx(then["rows_per_second"] * ran / len(rows))}


def answers(release, job_id):
    """Each row's prompt, and the era of the engine that answered it."""
    job = release.client.wait(job_id)
    assert job.status == "completed", job.errors
    rows = read(release.http, f"/v1/jobs/{job_id}/results?format=parquet")["rows"]
    outputs = [json.loads(row["output"]) for row in rows if row["output"]]
    return [(output["prompt"], output["era"]) for output in outputs]


def test_every_route_field_flag_setting_and_client_argument_remains(release):
    then = set(filterfalse(DELETED.search, (release.golden / "surface.txt").read_text().splitlines()))
    now = set(surface.facts(release.url))
    assert {fact for fact in then - now if " requires " not in fact} == CHANGED & then
    # What is new may have parts that are required. What is old may not gain one.
    old = {re.split(" can be | takes ", fact)[0] for fact in then}
    assert {fact for fact in now - then if fact.partition(" requires ")[0] in old and " requires " in fact} == set()


def test_ended_jobs_and_their_files_read_as_they_did(release):
    assert len(release.replies) > 60
    for path, then in release.replies.items():
        now = without_new_retries(release, read(release.http, path))
        assert as_far_as(then, now) == corrected(release, loosened(then)), path


def test_its_jobs_are_found_by_name_and_have_a_summary(release):
    table = release.requests["table"]["id"]
    assert table in [job.id for job in release.client.jobs(name="DONNE\u0301")]
    for _ in ("counted", "stored"):
        assert release.client.summary(table)["outcomes"] == {"whole": 1, "cut_off": 1, "invalid_request": 1}
    assert release.client.preview_retry(table)["rows_to_run"] == 2
    assert [row["row"] for row in release.client.rows(table, error="cut_off")] == [3]


def test_its_jobs_are_in_the_usage(release):
    jobs = [release.client.wait(job) for job in list(release.client.jobs())]
    (used,) = [each for each in release.client.usage() if each["model"] == "echo"]
    ours = [job for job in jobs if job.model == "echo"]
    assert used["jobs"] == len(ours) > 5
    for name in ("input_tokens", "output_tokens"):
        assert used[name] == sum(job.raw["usage"][name] for job in ours) > 0
    # A row that was refused in planning, kept by a retry or never run is listed with no prompt.
    prompted = sum(row["prompt"] is not None for job in ours for row in release.client.rows(job))
    assert used["rows"] == prompted - sum(job.raw["speed"]["rows_reused"] for job in ours)


def test_a_repeated_request_gives_the_job_that_it_made(release):
    for key, request in release.requests.items():
        reply = release.http.post(request["path"], json=request["body"], headers={"idempotency-key": key})
        assert (reply.status_code, reply.json().get("id")) == (200, request["id"]), reply.text


def test_another_request_with_the_same_key_is_refused(release):
    for key in ("batch", "table"):
        request = release.requests[key]
        reply = release.http.post(
            request["path"], json=request["body"] | {"priority": 77}, headers={"idempotency-key": key}
        )
        assert (reply.status_code, reply.json()["error"]["code"]) == (409, "idempotency_key_reused")


@pytest.mark.parametrize("kind", ["batch", "table"])
def test_unfinished_jobs_go_on_and_repeat_no_row(release, kind):
    half_done, unplanned = (release.requests[f"{state} {kind}"]["id"] for state in ("half-done", "unplanned"))
    assert answers(release, half_done) == list(zip(HALF_DONE, ["then", "now", "then", "now"], strict=True))
    assert answers(release, unplanned) == [(prompt, "now") for prompt in HALF_DONE]


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("batch", [(MIXED[0], "then"), (MIXED[1], "now"), (MIXED[2], "now")]),
        ("table", [(MIXED[0], "then"), (MIXED[1][:10], "now"), (MIXED[2], "now")]),
        ("cancelled", list(zip(HALF_DONE, ["then", "now", "then", "now"], strict=True))),
    ],
)
def test_an_ended_job_can_be_retried(release, name, wanted):
    assert answers(release, release.client.retry(release.requests[name]["id"]).id) == wanted


def test_a_program_for_the_first_client_runs(release, tmp_path):
    (tmp_path / "in.csv").write_text("text\nHello\n")
    client = release.client
    job = client.create_job(input=client.upload(tmp_path / "in.csv"), model="echo", prompt="{{ text }}")
    assert client.wait(job.id).ended
    client.download(job.id, tmp_path / "out.jsonl", "jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text())["output"] == '{"era": "now", "prompt": "Hello"}'
    with pytest.raises(HeadraceError) as refusal:
        client.job("job_0")
    assert isinstance(refusal.value, ApiError) and refusal.value.status == 404
    with pytest.raises(Misconfigured):
        Client("nowhere", "key")
