"""What a retry promises to run, and what it keeps if it stops first."""

import pytest

from headrace.jobs.endpoints.media import data_url
from tests.api.routes.test_chains import then
from tests.api.routes.test_jobs import create, ended, results, tickets
from tests.support.batches import jsonl, request
from tests.support.cluster import until
from tests.support.fake_engine import answer_to
from tests.support.media import picture

LABELS = {"choices": ["card", "refund"], "confidence": True, "params": {"temperature": 0}}
# Rows 2 and 3 are one request in any retry. Row 4 is flagged, and row 5 fails.
TEXTS = ["SURE 0.9 SAY card", "SURE 0.6 SAY refund", "SURE 0.6 SAY refund", "SAY neither", "REFUSE"]
DOUBTFUL = jsonl({"Ticket text": text, "label": "card"} for text in TEXTS)
URL = data_url(picture("red"))


def cancelled(cluster, job, once=lambda job: job.status == "in_progress"):
    until(lambda: once(cluster.client.job(job.id)))
    return ended(cluster, cluster.client.cancel(job))


def forecast(cluster, job, **changes):
    seen = cluster.client.preview_retry(job, **changes)
    return seen["rows_to_run"], seen["rows_exact"]


def test_a_cancelled_retry_keeps_the_answers_that_it_did_not_replace(cluster):
    client = cluster.client
    first = ended(cluster, create(cluster, DOUBTFUL, **LABELS, gold="label"))
    before, listed = results(cluster, first), sorted(client.rows(first.id), key=lambda row: row["row"])
    summary = client.summary(first)
    retry = client.retry(first, model="idle", prompt="Again: {{ Ticket text }}", min_confidence=0.7)
    until(lambda: client.job(retry.id).status == "in_progress")
    client.delete(first.id)
    retry = cancelled(cluster, retry)

    for format in ("jsonl", "parquet"):
        rows = results(cluster, retry, format)
        rows = rows if format == "jsonl" else rows.to_pylist()
        assert rows[:4] == [row | {"model": "fake"} for row in before[:4]]
        assert rows[4]["error"].startswith("batch_cancelled")
    shown = sorted(client.rows(retry.id), key=lambda row: row["row"])
    assert [row | {"id": 0} for row in shown] == [row | {"id": 0} for row in listed[:4]]
    assert [row["row"] for row in client.rows(retry.id, label="refund")] == [2, 3]
    assert (retry.request_counts.completed, retry.rows_not_run, retry.rows_flagged) == (4, 1, 1)
    assert retry.raw["kept_from"] == [{"job_id": first.id, "model": "fake", "revision": "one", "rows": 4}]
    assert (retry.score["rows"], retry.score["correct"], retry.raw["usage"]["total_tokens"]) == (4, 1, 0)
    assert all(client.summary(retry)[name] == summary[name] for name in ("labels", "confidence"))
    assert retry.warnings[0] == (
        "Some rows (3) keep their earlier answer, since the job was cancelled before they ran again. "
        "A retry runs them, and needs min_confidence for any that were only doubtful."
    )

    cluster.journal.write_text("")
    assert ended(cluster, create(cluster, DOUBTFUL, **LABELS, reuse=retry.id)).raw["speed"]["rows_reused"] == 3
    assert client.preview_retry(retry, min_confidence=0.7)["warnings"] == []
    assert forecast(cluster, retry, min_confidence=0.7) == (4, True)
    further = ended(cluster, client.retry(retry, model="fake", min_confidence=0.7))
    assert further.raw["speed"]["rows_reused"] == 1 and answer_to(f"Again: {TEXTS[1]}") in cluster.engine_runs()


def test_a_retry_that_passes_its_budget_has_each_rows_latest_answer(cluster):
    first = ended(cluster, create(cluster, tickets(*(f"{n} SURE 0.6 SAY card" for n in range(40))), **LABELS))
    changes = {"prompt": "SURE 0.8 {{ Ticket text }}", "min_confidence": 0.7}
    retry = ended(cluster, cluster.client.retry(first, **changes, max_total_tokens=10 * 13))
    assert sorted(row["confidence"] for row in results(cluster, retry)) == [0.6] * 30 + [0.8] * 10
    assert sorted(row["row"] for row in cluster.client.rows(retry.id)) == list(range(1, 41))
    assert (retry.status, retry.errors, retry.raw["speed"]["rows_reused"]) == ("expired", [], 30)
    assert "(30) keep their earlier answer, since the job came to its max_total_tokens" in retry.warnings[0]


def test_a_second_run_that_fails_is_a_failure(cluster):
    texts = {"Ticket text": "SURE 0.6 SAY card"}
    first = ended(cluster, create(cluster, jsonl([texts | {"x": "REFUSE"}, texts | {"x": "WAIT"}, texts]), **LABELS))
    retry = cluster.client.retry(first, prompt="{{ x }}", min_confidence=0.7)
    rows = results(cluster, cancelled(cluster, retry, lambda job: job.request_counts.failed == 2))
    causes = [(row["output"], row["error"] and row["error"].partition(":")[0]) for row in rows]
    assert causes == [(None, "invalid_request"), ("card", None), (None, "missing_field")]


def test_a_batch_keeps_a_cut_off_answer_and_its_next_retry_the_higher_cap(cluster):
    client = cluster.client
    first = ended(cluster, client.create_batch(cluster.upload(jsonl([request("a", "whole"), request("b", "LONG")]))))
    retry = cancelled(cluster, client.retry(first, model="idle", params={"max_tokens": 99}))
    assert [row["response"]["body"] for row in results(cluster, retry)] == [
        row["response"]["body"] for row in results(cluster, first)
    ]
    assert (retry.request_counts.completed, retry.raw["speed"]["rows_cut_off"]) == (2, 1)
    further = ended(cluster, client.retry(retry, model="fake"))
    assert (further.raw["speed"]["rows_reused"], further.raw["speed"]["rows_cut_off"]) == (1, 0)


def test_a_chained_retry_does_not_promise_the_rows_that_failed_before(cluster):
    second = ended(cluster, then(cluster, create(cluster, tickets("a", "REFUSE", "SAY REF")), "{{ output }}USE"))
    assert forecast(cluster, second) == forecast(cluster, second, prompt="{{ id }}") == (1, True)
    (warning,) = cluster.client.preview_retry(second)["warnings"]
    assert "(1) cannot run, since they failed in the job before" in warning and "with reuse" in warning


@pytest.fixture(scope="module")
def refused(service):
    """Planning refuses the second row for its text, and the third for its image."""
    rows = [
        {"Ticket text": "a", "n": 1, "photo": URL},
        {"n": 2, "photo": URL},
        {"Ticket text": "c", "n": 3, "photo": 7},
    ]
    return ended(service, create(service, jsonl(rows), images=["photo"]))


@pytest.mark.parametrize(
    ("changes", "to_run", "is_exact"),
    [({}, 0, True), ({"params": {"max_tokens": 9}}, 0, True), ({"prompt": "{{ n }}"}, 1, False)],
)
def test_a_refused_row_is_promised_only_if_the_change_may_mend_it(cluster, refused, changes, to_run, is_exact):
    assert {error.code for error in refused.errors} == {"missing_field", "bad_media"}
    assert forecast(cluster, refused, **changes) == (to_run, is_exact)
    assert len(cluster.client.preview_retry(refused, **changes)["warnings"]) == 2 - to_run
    assert ended(cluster, cluster.client.retry(refused, **changes)).status == "completed"
    assert len(cluster.engine_runs()) == to_run
