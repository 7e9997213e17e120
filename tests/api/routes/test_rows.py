"""Finding rows by what came of them, counting them, and what a retry would run."""

from collections import Counter

import pytest
from fastapi.testclient import TestClient

from headrace.api.app import create_app
from headrace.api.routes import rows as rows_route
from headrace.client import ApiError
from headrace.jobs.outcomes import label_index
from tests.api.routes.test_jobs import SCHEMA, create, ended, results, tickets
from tests.support.batches import Submitted, finish, jsonl, request
from tests.support.cluster import API_KEY

LABELS = {"choices": ["card", "refund", "other"], "confidence": True, "params": {"temperature": 0}}
ROWS = [
    *["SURE 0.29 SAY card"] * 2,
    "SURE 0.3 SAY card",
    "SURE 1 SAY refund",
    "LONG SURE 0.1 SAY card",
    "LONG SURE 0.1 SAY refund",
    "SURE 0.5 SAY neither",
    "REFUSE",
    None,
]


def found(cluster, job, **filters):
    return sorted(row["row"] for row in cluster.client.rows(job.id, **filters))


def test_rows_are_found_by_outcome_label_and_confidence_as_the_summary_counts_them(cluster):
    job = ended(cluster, create(cluster, tickets(*ROWS), **LABELS))
    outcomes = {"whole": [1, 2, 3, 4], "cut_off": [5, 6], "invalid_choice": [7], "invalid_request": [8]}
    outcomes["missing_field"] = [9]
    summary = cluster.client.summary(job)
    assert {outcome: found(cluster, job, error=outcome) for outcome in summary["outcomes"]} == outcomes
    assert summary["outcomes"] == {outcome: len(rows) for outcome, rows in outcomes.items()}
    assert [found(cluster, job, error=group) for group in ("any", "flawed")] == [[8, 9], [5, 6, 7, 8, 9]]
    assert [tuple(each.values()) for each in summary["labels"]] == [("card", 4), ("refund", 1), ("other", 0)]
    assert found(cluster, job, label="card", error="whole", confidence_from=0.3) == [3]
    counts = [band.pop("rows") for band in summary["confidence"]]
    assert counts == [0, 1, 2, 1, 0, 0, 0, 0, 0, 1]
    assert [len(found(cluster, job, **band)) for band in summary["confidence"]] == counts
    listed = sorted(cluster.client.rows(job.id), key=lambda row: row["row"])
    assert [row["error"] for row in listed] == [row["error"] for row in results(cluster, job)]
    assert [cluster.client.request("GET", f"/jobs/{job.id}/rows/{row['id']}") for row in listed] == listed
    assert cluster.http.get(f"/v1/jobs/{job.id}/rows/row_1_99").status_code == 404


@pytest.mark.parametrize(("least", "to_run"), [(None, 4), (0.29, 4), (0.3, 6), (0.301, 7), (1, 7)])
def test_a_retry_runs_as_many_rows_as_its_preview_said(cluster, least, to_run):
    job = ended(cluster, create(cluster, tickets(*ROWS), **LABELS))
    seen = cluster.client.preview_retry(job, min_confidence=least)
    retry = ended(cluster, cluster.client.retry(job, min_confidence=least))
    assert (seen["rows_to_run"], seen["rows_exact"]) == (to_run, True)
    refused = sum(error.count for error in retry.errors if error.code == "missing_field")
    assert (retry.raw["speed"]["rows_reused"], refused) == (len(ROWS) - to_run - 1, 1)
    assert not cluster.client.preview_retry(job, min_confidence=0.2905)["rows_exact"]
    assert cluster.client.job(job).raw["retries"] == [retry.id]


def test_a_schema_and_several_samples(cluster):
    job = ended(cluster, create(cluster, tickets('SAY {"id": 1}', "SAY no", 'LONG SAY {"id": 2}'), schema=SCHEMA))
    assert [found(cluster, job, error=outcome) for outcome in ("whole", "invalid_json", "cut_off")] == [[1], [2], [3]]
    assert cluster.client.summary(job)["labels"] is None
    sampled = ended(cluster, create(cluster, tickets("SAY card"), choices=["card"], params={"n": 3}))
    assert cluster.client.summary(sampled)["labels"] == [{"label": "card", "rows": 1}]


def test_a_batchs_preview_leaves_out_the_lines_that_cannot_run(cluster):
    content = jsonl(request(prompt, prompt) for prompt in ("a", "LONG", "REFUSE")) + "not JSON\n"
    batch, _, _ = finish(cluster, content, skip_invalid_lines=True)
    outcomes = dict.fromkeys(("whole", "cut_off", "invalid_request", "invalid_json_line"), 1)
    assert (cluster.client.summary(batch.id)["outcomes"], found(cluster, batch, error="cut_off")) == (outcomes, [2])
    seen = cluster.client.preview_retry(batch.id, params={"max_tokens": 60})
    assert (seen["rows_to_run"], len(seen["warnings"])) == (2, 1)
    cluster.journal.write_text("")
    ended(cluster, cluster.client.retry(batch.id))
    assert len(cluster.engine_runs()) == 2
    with pytest.raises(ApiError, match="once it has ended"):
        cluster.client.summary(Submitted.of(cluster, ["WAIT"]).id)


def test_kept_and_reused_rows_show_the_prompt_that_they_answered(cluster):
    def prompts(job):
        return Counter(row["prompt"][0]["content"] for row in cluster.client.rows(ended(cluster, job).id))

    first = ended(cluster, create(cluster, tickets("a", "LONG")))
    second = ended(cluster, cluster.client.retry(first, prompt="Again {{ Ticket text }}"))
    assert prompts(cluster.client.retry(second)) == {"a": 1, "Again LONG": 1}
    reusing = create(cluster, tickets("LONG", "a"), reuse=first.id)
    assert prompts(reusing) == {"a": 1, "LONG": 1}
    speed = ended(cluster, reusing).raw["speed"]
    assert (speed["rows_reused"], speed["rows_cut_off"], found(cluster, reusing, error="cut_off")) == (2, 1, [1])


def test_a_search_that_runs_out_of_time_goes_on_where_it_stopped(cluster, monkeypatch):
    texts = [f"{n:03} SAY {'refund' if n % 150 == 0 else 'card'}" for n in range(400)]
    job = ended(cluster, create(cluster, tickets(*texts), choices=["card", "refund"]))
    # An earlier release's segments do not list their labels.
    cluster.db.all("UPDATE segments SET labels = NULL WHERE job_id = :id", id=job.id)
    monkeypatch.setattr(rows_route, "_SEARCH_SECONDS", 0)
    http = TestClient(create_app(cluster.services), headers={"x-api-key": API_KEY})
    pages, after = [{"has_more": True}], {}
    while pages[-1]["has_more"]:
        pages.append(http.get(f"/v1/jobs/{job.id}/rows", params={"label": "refund", **after}).json())
        after = {"after": pages[-1]["last_id"]}
    assert sorted(row["row"] for page in pages[1:] for row in page["data"]) == [1, 151, 301]
    assert any(page["has_more"] and not page["data"] for page in pages[1:])


def test_a_job_is_found_by_any_part_of_its_name_or_a_good_part_of_its_id(cluster):
    names = ["Cafe\u0301 100%_x.csv", "STRASSE\0 7", "plain"]
    jobs = [create(cluster, tickets("a"), name=name) for name in names]
    assert [job.name for job in jobs] == names
    for part, job in {"CAFÉ 1": jobs[0], "%_": jobs[0], "straße\0": jobs[1]}.items():
        assert [each.id for each in cluster.client.jobs(name=part)] == [job.id]
    named = jobs[2].id
    for part in (named, f" {named.upper()} ", named[-8:], named[:22]):
        assert [each.id for each in cluster.client.jobs(name=part)] == [named]
    assert not any(list(cluster.client.jobs(name=word)) for word in ("job", "job_0", named[-7:]))
    assert cluster.http_as(cluster.key_for("ana")).get("/v1/jobs", params={"name": named}).json()["data"] == []


def test_a_search_for_a_label_reads_only_the_segments_that_may_have_it(cluster):
    first = ended(
        cluster,
        create(cluster, tickets(*(f"{n} SAY {'card' if n else 'refund'}" for n in range(200)), "REFUSE"), **LABELS),
    )
    retry = cluster.client.wait(cluster.client.retry(first))
    assert found(cluster, first, label="refund") == found(cluster, retry, label="refund") == [1]
    others = "SELECT key FROM segments WHERE job_id = :id AND cardinality(labels) = 1 AND labels[1] = :card"
    keys = [segment.key for segment in cluster.db.all(others, id=first.id, card=label_index.checksum("card"))]
    assert len(keys) > 2
    cluster.store.delete(keys)
    assert found(cluster, first, label="refund") == [1]
    cluster.db.all("UPDATE segments SET labels = NULL WHERE job_id = :id", id=retry.id)
    assert found(cluster, retry, label="refund") == [1]
