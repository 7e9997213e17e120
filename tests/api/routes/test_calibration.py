"""Calibration and voting, which choose a row's answer from its stored reply."""

import json

import pytest

from tests.api.routes.test_jobs import SCHEMA, create, ended, results, tickets
from tests.support.batches import jsonl
from tests.support.cluster import until

ASKED = {"choices": ["card", "refund"], "gold": "label", "calibrate": True}


def biased(rows=60, gold_rows=24, mark=lambda n: ""):
    """The model says `card` for every row, but is less sure where that is wrong."""
    truths = ["refund" if n % 2 else "card" for n in range(rows)]
    return jsonl(
        {
            "Ticket text": f"{n} {mark(n)} SURE {(0.95 if truth == 'card' else 0.6) + n % 5 / 100} SAY card",
            "label": truth if n < gold_rows else None,
            "truth": truth,
        }
        for n, truth in enumerate(truths)
    )


def test_calibration_mends_every_row_and_scores_itself_in_folds(cluster):
    job = ended(cluster, create(cluster, biased(), **ASKED, scores=True))
    rows, calibration = results(cluster, job), job.score["calibration"]
    assert [row["output"] for row in rows] == [row["truth"] for row in rows]
    assert all(row["confidence"] == max(row["scores"].values()) == row["scores"][row["output"]] for row in rows)
    assert (calibration["applied"], calibration["accuracy_before"], job.warnings) == (True, 0.5, [])
    assert calibration["accuracy_in_folds"] == job.score["accuracy"] == 1
    assert calibration["biases"]["refund"] > 0 > calibration["biases"]["card"]
    # Rows 2 and 32 have the same scores, but the first is answered by a fit that has not seen it.
    assert rows[1]["confidence"] != rows[31]["confidence"] == rows[41]["confidence"]
    listed = sorted(cluster.client.rows(job), key=lambda row: row["row"])
    assert [(row["output"], row["confidence"]) for row in listed] == [
        (row["output"], row["confidence"]) for row in rows
    ]
    assert cluster.client.summary(job)["labels"] == [{"label": "card", "rows": 30}, {"label": "refund", "rows": 30}]
    assert results(cluster, job, "parquet").to_pylist() == rows


def test_where_folds_show_no_gain_the_answers_are_left_alone(cluster):
    table = jsonl(
        {"Ticket text": f"{n} SURE 0.7 SAY {label}", "label": label} for n, label in enumerate(ASKED["choices"] * 9)
    )
    job = ended(cluster, create(cluster, table, **ASKED))
    assert job.warnings == [
        "The answers are not calibrated, since folds show no clear gain: from 100% to 100% on 18 gold rows."
    ]
    assert (job.score["calibration"]["applied"], {row["confidence"] for row in results(cluster, job)}) == (False, {0.7})


def test_a_trial_on_the_gold_rows_has_the_fit_of_the_whole_job_which_reuses_it(cluster):
    trial = ended(cluster, create(cluster, biased(), **ASKED, gold_only=True))
    whole = ended(cluster, create(cluster, biased(), **ASKED, reuse=trial.id))
    assert (whole.raw["speed"]["rows_reused"], whole.score) == (24, trial.score)
    assert all(row["output"] == row["truth"] for row in results(cluster, whole))


def test_a_job_that_was_stopped_and_retried_has_the_fit_of_one_that_was_not(cluster):
    table = biased(mark=lambda n: "WAIT" * (n == 3))
    stopped = create(cluster, table, **ASKED)
    until(lambda: cluster.client.job(stopped).request_counts.completed == 59)
    cluster.client.cancel(stopped)
    assert "A retry runs the rest, and calibrates every row" in ended(cluster, stopped).warnings[0]
    cluster.gate.touch()
    resumed, straight = cluster.client.retry(stopped), create(cluster, table, **ASKED)
    assert results(cluster, resumed) == results(cluster, straight)
    assert ended(cluster, resumed).score["calibration"]["applied"]


def test_a_retry_keeps_the_fit_though_it_answers_more_gold_rows(cluster):
    job = ended(
        cluster,
        create(
            cluster,
            biased(mark=lambda n: "LONG" * (n in (1, 3, 41))).replace("card", "cardboard"),
            **ASKED | {"choices": ["cardboard", "refund"]},
        ),
    )
    retry = ended(cluster, cluster.client.retry(job, params={"max_tokens": 99}))
    assert (job.score["unanswered"], job.score["calibration"]["rows"], retry.score["accuracy"]) == (2, 22, 1)
    assert retry.score["calibration"] == job.score["calibration"]
    before, after = results(cluster, job), results(cluster, retry)
    assert [n for n in range(60) if before[n] != after[n]] == [1, 3, 41]
    assert all(row["output"] == row["truth"] for row in after)


def test_a_cascade_goes_by_calibrated_confidence_and_leaves_another_prompts_answers_alone(cluster):
    job = ended(cluster, create(cluster, biased(), **ASKED))
    before = results(cluster, job)
    least = sorted(row["confidence"] for row in before)[10]
    cascade = ended(cluster, cluster.client.retry(job, min_confidence=least, prompt="SURE 0.61 {{ Ticket text }}"))
    assert "has answers from more than one" in cascade.warnings[0]
    wanted = [("card", 0.61) if row["confidence"] < least else (row["output"], row["confidence"]) for row in before]
    assert ("card", 0.61) in wanted
    for each in (cascade, cluster.client.retry(cascade)):
        assert [(row["output"], row["confidence"]) for row in results(cluster, each)] == wanted


def test_a_vote_gives_the_commonest_label_and_its_share(cluster):
    said = ["refund|card|refund|refund", "refund|card|card|refund", "what|card|what|what", "a|b|c|d"]
    table = jsonl({"Ticket text": f"SAY {each}", "label": "card"} for each in said)
    job = ended(cluster, create(cluster, table, choices=["card", "refund"], params={"n": 4}, vote=True, gold="label"))
    found = [(row["output"], row["confidence"], row["finish_reason"], row["correct"]) for row in results(cluster, job)]
    assert found == [
        ("refund", 0.75, "stop", False),
        ("card", 0.5, "stop", True),
        ("card", 0.25, "stop", True),
        ("a", None, "stop", False),
    ]
    assert job.rows_flagged == 1
    assert [(row["row"], row["output"]) for row in cluster.client.rows(job, confidence_from=0.6)] == [(1, "refund")]
    assert cluster.client.preview_retry(job, min_confidence=0.5)["rows_doubtful"] == 1


def test_a_vote_on_text_reuses_samples_that_were_drawn_without_one(cluster):
    table = tickets("SAY b| a|a ")
    sampled = ended(cluster, create(cluster, table, params={"n": 3}))
    (row,) = results(cluster, create(cluster, table, params={"n": 3}, vote=True, reuse=sampled.id))
    assert (row["output"].strip(), row["confidence"], len(cluster.engine_runs())) == ("a", pytest.approx(2 / 3), 1)


def test_a_vote_on_a_schema_is_for_each_property(cluster):
    samples = [{"topic": "card", "id": 1}, {"topic": "card", "id": 2}, {"topic": "refund", "id": 3, "tags": ["x"]}]
    samples += [{"topic": "card", "id": 4, "tags": ["y"]}, {"topic": "refund", "id": 3, "tags": ["z"]}]
    table = tickets("SAY " + "|".join(map(json.dumps, samples)))
    (row,) = results(cluster, create(cluster, table, schema=SCHEMA, params={"n": 5}, vote=True))
    assert json.loads(row["output"]) == {"topic": "card", "id": 3}
    assert (row["topic"], row["id_1"], row["tags"]) == ("card", 3, None)
    assert (row["topic_confidence"], row["id_confidence"], row["confidence"]) == (0.6, 0.4, 0.4)
