"""What the releases since the first have stored, of the kinds of job and of row that the first lacked."""

import base64
import json
import struct

import pyarrow as pa
import pytest

from headrace.client import JobFailed, JobWarning
from tests.released.golden import RELEASES
from tests.released.kinds import KINDS, TABLES
from tests.released.scenes import BUDGET, HALF_DONE, MIXED, ONE_HELD, ONE_REFUSED, OVER_BUDGET
from tests.released.service import read
from tests.released.staged_engine import BUSY
from tests.support import forks
from tests.support.cluster import HEADRACE, ROOT, outside_env, until


@pytest.fixture(scope="module", params=RELEASES[1:])
def release(request, open_release):
    return open_release(request.param)


@pytest.fixture(scope="module", autouse=True)
def put_off(release):
    """It says why it waits only after some seconds, which pass while the other tests run."""
    job = release.client.create_job(input=pa.table({"text": ["BUSY"]}), model="echo", prompt="{{ text }}")
    yield job
    release.client.cancel(job)


def id_of(release, name):
    return release.requests[name]["id"]


def rows_of(release, job_id, status="completed"):
    job = release.client.wait(job_id)
    assert job.status == status, job.errors
    return read(release.http, f"/v1/jobs/{job_id}/results?format=parquet")["rows"]


def outputs_of(release, job_id, status="completed"):
    return [row["output"] for row in rows_of(release, job_id, status)]


def said(era, prompt):
    return json.dumps({"era": era, "prompt": prompt})


def answer(kind, era, prompt):
    """As a table's cell. A batch's are all text."""
    is_now = float(era == "now")
    vector, score = [len(prompt), 0.1, is_now], len(prompt) + is_now / 2
    match kind:
        case "embeddings table":
            return pytest.approx(vector)
        case "embeddings batch":
            return base64.b64encode(struct.pack("<3f", *vector)).decode()
        case "rerank table":
            return score
        case "rerank batch" | "score batch":
            return str(score)
        case "classify table" | "classify batch" | "labels table":
            return era
    return said(era, prompt)


def check(release, kind, job_id, eras, prompts):
    outputs = outputs_of(release, job_id)
    if kind == "chunks":  # A piece keeps the space before the next.
        prompts = [f"{prompts[0]} ", prompts[1]]
    assert outputs == [answer(kind, *pair) for pair in zip(eras, prompts, strict=True)], kind


@pytest.mark.parametrize("kind", KINDS)
def test_unfinished_jobs_go_on_and_repeat_no_row(release, kind):
    check(release, kind, id_of(release, f"half-done {kind}"), ["then", "now"], ONE_HELD)
    check(release, kind, id_of(release, f"unplanned {kind}"), ["now", "now"], ONE_HELD)


def test_ended_jobs_can_be_retried(release):
    retries = {kind: release.client.retry(id_of(release, f"ended {kind}")) for kind in KINDS}
    for kind, retry in retries.items():
        check(release, kind, retry.id, ["then", "now"], ONE_REFUSED)


def test_ended_jobs_can_be_reused(release):
    ended = {kind: release.requests[f"ended {kind}"] for kind in TABLES}
    # Without this, labels would be asked for in other words, as CHANGELOG.md says.
    as_written = {"instruct": False}
    jobs = {
        kind: release.client.create_job(**old["body"], **as_written, reuse=old["id"]) for kind, old in ended.items()
    }
    for kind, job in jobs.items():
        # Nothing recorded which version of an s3:// image or sound was read.
        names_an_object = "s3://" in read(release.http, f"/v1/files/{ended[kind]['body']['input']}/content")
        check(release, kind, job.id, ["now" if names_an_object else "then", "now"], ONE_REFUSED)


def test_the_answers_of_a_batch_and_those_that_a_job_reused_can_be_reused(release):
    table = pa.table({"text": [MIXED[0], "added"]})
    for name, era in {"batch": "now", "reuse": "then"}.items():
        job = release.client.create_job(input=table, model="echo", prompt="{{ text }}", reuse=id_of(release, name))
        assert outputs_of(release, job.id) == [said("then", MIXED[0]), said(era, "added")]


def test_an_unplanned_job_reuses_what_it_was_to(release):
    check(release, "chat", id_of(release, "unplanned reuse"), ["then", "now"], ONE_REFUSED)


def test_half_done_labels_keep_their_confidence_and_scores(release):
    rows = rows_of(release, id_of(release, "half-done labels table"))
    assert [row["confidence"] for row in rows] == [0.875, 0.875]
    assert [row["scores"] for row in rows] == [{"then": 0.875, "now": 0.125}, {"then": 0.125, "now": 0.875}]


def test_doubtful_rows_go_to_another_model_and_a_cascade_keeps_whose_each_is(release):
    again = release.client.retry(id_of(release, "doubtful"), model="larger", min_confidence=0.75)
    kept = release.client.retry(id_of(release, "cascade"), min_confidence=0.75)
    for job, era in ((again, "now"), (kept, "then")):
        rows = rows_of(release, job.id)
        assert [(row["output"], row["model"]) for row in rows] == [("then", "echo"), (era, "larger")]


def test_a_half_done_workbook_keeps_its_sheet_and_its_numbers(release):
    job = release.client.wait(id_of(release, "half-done workbook"))
    _, *rows = read(release.http, f"/v1/jobs/{job.id}#download")["Tickets"]
    assert [row[1] for row in rows] == [[0.125, "0.0%"]] * 2
    assert [row[2][0] for row in rows] == [said("then", ONE_HELD[0]), said("now", ONE_HELD[1])]


def test_a_half_done_message_batch_has_its_results_on_anthropics_route(release):
    job = release.client.wait(id_of(release, "half-done Message Batch"))
    lines = map(json.loads, read(release.http, f"/v1/messages/batches/{job.id}/results").splitlines())
    texts = {line["custom_id"]: line["result"]["message"]["content"][0]["text"] for line in lines}
    assert texts == {"id-0": said("then", ONE_HELD[0]), "id-1": said("now", ONE_HELD[1])}


def test_a_waiting_chain_runs_on_its_inputs_results(release):
    rows = rows_of(release, id_of(release, "waiting chain"))
    assert [row["output"] for row in rows] == list(map(said, ["then", "now", "then", "now"], HALF_DONE))
    assert [row["output_1"] for row in rows] == [said("now", prompt) for prompt in HALF_DONE]


def test_an_ended_chain_can_be_a_jobs_input(release):
    job = release.client.create_job(input=id_of(release, "chain"), model="echo", prompt="{{ output_1 }}")
    assert [row["output_2"] for row in rows_of(release, job.id)] == [said("now", said("then", ONE_REFUSED[0])), None]


def test_a_job_that_was_being_cancelled_ends_with_its_rows(release):
    outputs = outputs_of(release, id_of(release, "cancelling"), "cancelled")
    assert outputs == [said("then", HALF_DONE[0]), None, said("then", HALF_DONE[2]), None]


def test_a_half_done_jobs_budget_counts_what_it_had_spent(release):
    job_id = id_of(release, "half-done budget")
    outputs = outputs_of(release, job_id, "expired")
    assert outputs[:4] == [said("then", prompt) for prompt in OVER_BUDGET[:4]]
    assert BUDGET <= 7 * len(list(filter(None, outputs))) < BUDGET + 7 * 4


def test_a_job_that_spent_its_budget_can_be_retried(release):
    spent = rows_of(release, id_of(release, "spent"), "expired")
    wanted = [row["output"] or said("now", row["text"]) for row in spent]
    assert {json.loads(output)["era"] for output in wanted} == {"then", "now"}
    assert release.client.wait(release.client.retry(id_of(release, "spent"))).status == "expired"
    assert outputs_of(release, release.client.retry(id_of(release, "spent"), max_total_tokens=0).id) == wanted


def test_a_pending_event_is_sent_as_it_was_and_signed_with_the_same_secret(release):
    then, webhooks = release.webhook, release.client.webhooks
    endpoint = then["endpoint"]
    assert webhooks.retrieve(endpoint["id"])["event_types"] == endpoint["event_types"]
    webhooks.update(endpoint["id"], url=release.receiver.url)
    (call,) = until(lambda: [call for call in release.receiver.calls if call.headers["webhook-id"] == then["id"]][:1])
    event = call.unwrap(endpoint["signing_secret"])
    # The copy's times have been moved.
    assert json.loads(call.body) == json.loads(then["body"]) | {"created_at": event.created_at}


def test_a_program_for_its_client_runs(release, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    client = release.client
    table = client.run(pa.table({"text": ["Hello"]}), model="echo", prompt="{{ text }}")
    assert table["output"].to_pylist() == [said("now", "Hello")]
    with pytest.warns(JobWarning, match="1 of 2 rows failed"):
        table = client.results(id_of(release, "first step"))
    assert table["output"].to_pylist() == [said("then", ONE_REFUSED[0]), None]
    with pytest.raises(JobFailed):
        client.results(id_of(release, "refused batch"))


@pytest.mark.parametrize(("name", "code"), [("reuse", 0), ("refused batch", 1), ("first step", 3), ("spent", 4)])
def test_the_command_exits_as_its_manual_says(release, name, code):
    env = outside_env() | {"HEADRACE_URL": release.url, "HEADRACE_API_KEY": release.key, "PYTHONPATH": str(ROOT)}
    done = forks.run([*HEADRACE, "status", id_of(release, name), "--watch"], env)
    assert done.returncode == code, done.stderr


def test_a_staged_engine_can_put_a_row_off(release, put_off):
    until(lambda: release.client.job(put_off).waiting_code == BUSY.code)
    assert BUSY.reason in release.client.job(put_off).waiting_reason
