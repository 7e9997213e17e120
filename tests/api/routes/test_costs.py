"""Knowing a job's cost first, and stopping at it. Each of the fake engine's answers uses 13 tokens."""

import pytest

from headrace.client import ApiError
from tests.api.routes.test_jobs import PROMPT, create, ended, results, tickets
from tests.support.cluster import until
from tests.support.fake_engine import answer_to
from tests.support.words import CONTEXT, words


def estimate(cluster, texts, model="fake", **spec):
    seen = cluster.client.preview(input=cluster.upload(tickets(*texts)), model=model, prompt=PROMPT, **spec)
    return seen["estimate"] | {"warnings": seen["warnings"]}


def test_a_preview_counts_with_the_tokenizer_and_says_how_many_rows_are_too_long(cluster):
    texts = [words(0, 8), words(0, 8), words(0, 4) + " w99", words(0, 47), words(0, 48)]
    seen = estimate(cluster, texts, params={"max_tokens": 10, "temperature": 0})
    assert (seen["input_tokens"], seen["unshared_input_tokens"], seen["rows_to_run"]) == (76, 52, 3)
    assert (seen["rows_too_long"], seen["longest_prompt_tokens"], seen["context_tokens"]) == (1, 50, CONTEXT)
    assert (seen["tokens_note"], seen["warnings"][0][:23]) == (None, "Some rows (1) will fail")
    cut = estimate(cluster, texts, params={"max_tokens": 10}, truncate={"column": "Ticket text", "max_tokens": 8})
    assert (cut["input_tokens"], cut["rows_too_long"], cut["warnings"]) == (47, 0, [])


def test_a_preview_says_what_it_cannot_know_and_predicts_once_there_is_a_history(cluster):
    unknown = estimate(cluster, ["a"], "hosted")
    assert (unknown["seconds"], unknown["rows_too_long"]) == (None, None)
    assert "no history here" in unknown["time_note"]
    assert "guessed from bytes" in unknown["tokens_note"] and "models.hosted.tokenizer" in unknown["tokens_note"]
    asked = {"params": {"max_tokens": 17}}
    assert ended(cluster, create(cluster, tickets("a", "b"), **asked)).status == "completed"
    known = estimate(cluster, [words(n, n + 5) for n in range(40)], **asked)
    assert (known["seconds"] > 0, known["output_tokens"], "guess" in known["time_note"]) == (True, 120, False)


def test_a_budget_ends_a_job_with_what_is_done_and_a_retry_finishes_it(cluster):
    texts = [f"row {n}" for n in range(300)]
    job = ended(cluster, create(cluster, tickets(*texts), max_total_tokens=1000))
    assert (job.status, job.raw["usage"]["total_tokens"], len(cluster.engine_runs())) == ("expired", 77 * 13, 77)
    assert [(error.code, error.count) for error in job.errors] == [("budget_exceeded", 223)]
    assert sum((row["error"] or "").startswith("budget_exceeded") for row in results(cluster, job)) == 223
    further = ended(cluster, cluster.client.retry(job.id, max_total_tokens=13))
    assert (further.status, further.request_counts.completed) == ("expired", 78)
    same_again = ended(cluster, cluster.client.retry(further.id))
    assert (same_again.status, same_again.request_counts.completed) == ("expired", 79)
    assert same_again.raw["settings"]["max_total_tokens"] == 13
    whole = results(cluster, cluster.client.retry(same_again.id, max_total_tokens=0))
    assert ([row["output"] for row in whole], len(cluster.engine_runs())) == (list(map(answer_to, texts)), 300)


def test_a_job_whose_last_row_passes_its_budget_is_complete(cluster):
    assert ended(cluster, create(cluster, tickets("a", "b"), max_total_tokens=14)).status == "completed"


def test_a_window_ends_a_job_with_what_is_done_and_a_retry_finishes_it(cluster):
    job = ended(cluster, create(cluster, tickets("a", "WAIT"), completion_window="2s"))
    errors = [row["error"] and row["error"].partition(":")[0] for row in results(cluster, job)]
    assert (job.status, errors) == ("expired", [None, "batch_expired"])
    cluster.gate.touch()
    assert ended(cluster, cluster.client.retry(job.id)).request_counts.completed == 2
    with pytest.raises(ApiError, match="must be a duration"):
        create(cluster, tickets("a"), completion_window="soon")


def test_a_job_that_stops_at_its_budget_counts_as_history(cluster):
    def requests_in_history():
        return cluster.db.one("SELECT coalesce(sum(requests), 0) AS requests FROM spells").requests

    until(lambda: not cluster.db.all("SELECT 1 FROM shards WHERE status = 'leased'"))
    before = requests_in_history()
    job = ended(cluster, create(cluster, tickets(*map(str, range(12))), max_total_tokens=39))
    assert (job.status, job.request_counts.completed) == ("expired", 3)
    until(lambda: requests_in_history() >= before + 3)
