"""A job's score against a column of right answers."""

import csv
import io
import json

import pyarrow as pa
import pytest

from headrace.client import ApiError
from tests.api.routes.test_jobs import SCHEMA, create, ended, parquet, results
from tests.support.batches import Submitted, jsonl
from tests.support.cluster import until

LABELS = {"choices": ["card", "refund", "other"], "gold": "label"}
TICKETS = [
    ("SURE 0.95 SAY card", "card"),
    ("SURE 0.85 SAY refund", " Refund "),
    ("SURE 0.45 SAY card", "REFUND"),
    # The same request as the row before, so the two are folded.
    ("SURE 0.45 SAY card", "card"),
    ("SURE 0.55 SAY card", "refund"),
    ("SURE 0.75 SAY other", ""),
    ("REFUSE", "other"),
    ("SURE 0.9 SAY no label", "card"),
]
CORRECT = [True, True, False, True, False, None, False, False]


def labelled(rows):
    file = io.StringIO()
    csv.writer(file).writerows([("Ticket text", "label"), *rows])
    return file.getvalue()


def numbers(cluster, job, **filters):
    return sorted(row["row"] for row in cluster.client.rows(job, **filters))


def test_a_score_counts_failed_and_flagged_rows_as_wrong_and_leaves_out_empty_gold(cluster):
    job = ended(cluster, create(cluster, labelled(TICKETS), **LABELS, confidence=True))
    assert [row["correct"] for row in results(cluster, job)] == CORRECT
    assert results(cluster, job, "parquet")["correct"].to_pylist() == CORRECT
    score = cluster.client.summary(job)["score"]
    assert score == job.score
    assert (score["rows"], score["correct"], score["unanswered"], score["accuracy"]) == (7, 3, 2, 3 / 7)
    assert score["interval"] == pytest.approx([0.1582, 0.7495], abs=1e-4)
    assert [(each["label"], each["rows"], each["precision"], each["recall"]) for each in score["labels"]] == [
        ("card", 3, 0.5, pytest.approx(2 / 3)),
        ("refund", 3, 1, pytest.approx(1 / 3)),
        ("other", 1, 0, 0),
    ]
    assert score["macro_f1"] == pytest.approx((4 / 7 + 1 / 2) / 3)
    assert score["confusions"] == [{"gold": "refund", "label": "card", "rows": 2}]
    kept = {each["confidence_from"]: (each["share"], each["accuracy"]) for each in score["thresholds"]}
    assert (kept[0], kept[0.5], kept[0.6], kept[0.95]) == ((5 / 7, 3 / 5), (3 / 7, 2 / 3), (2 / 7, 1), (1 / 7, 1))


def test_rows_and_results_filter_by_wrong_and_by_one_confusion(cluster, tmp_path):
    job = ended(cluster, create(cluster, labelled(TICKETS), **LABELS))
    assert numbers(cluster, job, correct=False) == [3, 5, 7, 8]
    assert numbers(cluster, job, correct=True, label="card") == [1, 4]
    assert numbers(cluster, job, gold="refund", label="card") == [3, 5]
    (failed,) = cluster.client.rows(job, gold="other")
    assert (failed["row"], failed["gold"], failed["correct"]) == (7, "other", False)
    cluster.client.download(job, saved := tmp_path / "wrong.csv", "csv", gold="refund", label="card")
    found = [(row["Ticket text"], row["label"], row["output"]) for row in csv.DictReader(saved.open())]
    assert found == [(*TICKETS[2], "card"), (*TICKETS[4], "card")]
    for format in ("jsonl", "csv", "parquet", "xlsx"):
        cluster.client.download(job, saved, format, gold="card", label="other")
        assert b"SAY" not in saved.read_bytes()
    with pytest.raises(TypeError, match="'wrong' is not a filter"):
        cluster.client.download(job, saved, wrong=True)


def test_a_job_with_no_gold_has_no_score_and_refuses_its_filters(cluster):
    job = ended(cluster, create(cluster, labelled(TICKETS[:1])))
    assert (job.score, cluster.client.summary(job)["score"], "correct" in results(cluster, job)[0]) == (
        None,
        None,
        False,
    )
    batch = cluster.client.wait(Submitted.of(cluster, ["a", "REFUSE"]).id)
    for each in (job, batch):
        with pytest.raises(ApiError, match="The job has no gold"):
            list(cluster.client.rows(each, correct=False))
    assert cluster.http.get(f"/v1/jobs/{batch.id}/results", params={"error": "any"}).text.count("\n") == 1


def test_each_property_of_a_schema_has_its_own_gold(cluster):
    said = [{"topic": "card", "id": 7, "tags": ["a"]}, {"topic": "card", "id": 8}, {"topic": "refund", "id": 9}]
    gold = [("Card", "7.0"), ("refund", None), (None, 10)]
    table = jsonl(
        {"Ticket text": f"SAY {json.dumps(answer)}", "truth": {"topic": topic}, "number": number}
        for answer, (topic, number) in zip(said, gold, strict=True)
    )
    job = ended(cluster, create(cluster, table, schema=SCHEMA, gold={"topic": "truth.topic", "id": "number"}))
    assert [row["correct"] for row in results(cluster, job)] == [True, False, False]
    topic, number = job.score["properties"].values()
    assert (topic["rows"], topic["correct"], number["rows"], number["correct"], number["labels"]) == (2, 1, 2, 1, [])
    assert topic["confusions"] == [{"gold": "refund", "label": "card", "rows": 1}]
    assert numbers(cluster, job, correct=False, property="id") == [3]
    (confused,) = cluster.client.rows(job, gold="refund", label="card", property="topic")
    assert (confused["row"], confused["gold"]) == (2, {"topic": "refund"})
    with pytest.raises(ApiError, match=r"scored properties in property: \['topic', 'id'\]"):
        numbers(cluster, job, gold="refund")


def test_free_text_is_an_exact_match_after_trimming(cluster):
    rows = [("SAY Paris ", " Paris"), ("SAY paris", "Paris"), ("LONG SAY Paris, of course", "Paris")]
    job = ended(
        cluster, create(cluster, labelled(rows), gold="label", truncate={"column": "Ticket text", "max_chars": 20})
    )
    assert [(row["correct"], row["truncated"]) for row in results(cluster, job)] == [
        (True, False),
        (False, False),
        (True, True),
    ]
    assert (job.score["macro_f1"], job.score["labels"], job.score["thresholds"]) == (None, [], [])


def test_gold_that_is_no_label_stops_the_job_before_inference(cluster):
    with pytest.raises(ApiError, match=r"In 2 of the 3 rows .*: 'crad' in row 2, '7' in row 3\. .*'card', 'refund'"):
        create(cluster, labelled([("a", "card"), ("b", "crad"), ("c", "7")]), **LABELS)
    with pytest.raises(ApiError, match="'crad' in row 201"):
        create(cluster, labelled([("a", "card")] * 200 + [("b", "crad")]), **LABELS, gold_only=True, sample=1)
    late = ended(cluster, create(cluster, labelled([("a", "card")] * 9000 + [("b", "crad")]), **LABELS))
    assert (late.status, late.errors[0].code, cluster.engine_runs()) == ("failed", "invalid_gold", [])
    assert "'crad' in row 9,001" in late.errors[0].message


@pytest.mark.parametrize(
    ("asked", "param", "words"),
    [
        ({"prompt": "{{ Ticket text }} {{ LABEL }}"}, "gold", "would be shown the gold"),
        ({"system": "{% if label %}Be sure.{% endif %}"}, "gold", "would be shown the gold"),
        ({"gold": "lable"}, "gold", "no column or field 'lable'"),
        ({"gold": {"topic": "label"}}, "gold", "gold is the name of one column"),
        ({"gold": {"topik": "label"}, "choices": None, "schema": SCHEMA}, "gold", "not a property of the schema"),
        ({"choices": None, "schema": SCHEMA}, "gold", "give gold as PROPERTY=COLUMN"),
        ({"params": {"n": 2}}, "gold", "With n, set vote"),
        ({"choices": None, "task": "embed"}, "task", "and no gold"),
        ({"gold": None, "gold_only": True}, "gold_only", "needs gold"),
        ({"gold": None, "calibrate": True}, "calibrate", "needs gold"),
        ({"choices": None, "calibrate": True}, "calibrate", "needs choices"),
        ({"calibrate": True, "model": "hosted"}, "calibrate", "on a remote server"),
        ({"calibrate": True, "think": True}, "think", "calibrate cannot go with think"),
        ({"calibrate": True, "chunk": {"column": "Ticket text", "max_tokens": 9}}, "calibrate", "cannot go with chunk"),
        ({"vote": True}, "vote", "needs params.n"),
        ({"vote": True, "params": {"n": 3}, "calibrate": True}, "vote", "Give one"),
    ],
)
def test_options_that_cannot_be_scored_are_refused(cluster, asked, param, words):
    with pytest.raises(ApiError, match=words) as refused:
        create(cluster, labelled(TICKETS), **LABELS | asked)
    assert (refused.value.status, refused.value.param) == (400, param)


def test_a_prompt_cannot_reach_the_gold_through_its_object_or_in_a_retry(cluster):
    table = jsonl([{"Ticket text": "SAY card", "meta": {"label": "card", "shop": "x"}}])
    asked = LABELS | {"gold": "meta.label"}
    job = ended(cluster, create(cluster, table, **asked, system="{{ meta.shop }}"))
    assert job.score["accuracy"] == 1
    with pytest.raises(ApiError, match="would be shown the gold"):
        create(cluster, table, **asked, system="{{ meta }}")
    with pytest.raises(ApiError, match="would be shown the gold"):
        cluster.client.retry(job, system="{{ meta.Label }}")


def test_a_row_that_is_an_example_is_not_scored(cluster):
    examples = {"input": cluster.upload(jsonl([{"Ticket text": TICKETS[1][0], "a": "refund"}])), "answer": "a"}
    job = ended(cluster, create(cluster, labelled(TICKETS[:3]), **LABELS, examples=examples))
    assert [row["correct"] for row in results(cluster, job)] == [True, None, False]
    assert job.warnings == ["Some rows (1) are also examples, so they are not scored."]


def test_rows_that_never_ran_are_not_scored_until_a_retry_runs_them(cluster):
    job = create(cluster, labelled([("SAY card", "card"), ("WAIT SAY card", "refund")]), **LABELS)
    until(lambda: cluster.client.job(job).request_counts.completed)
    cluster.client.cancel(job)
    assert [row["correct"] for row in results(cluster, job)] == [True, None]
    cluster.gate.touch()
    assert [row["correct"] for row in results(cluster, cluster.client.retry(job))] == [True, False]


def test_an_ended_job_is_scored_later_with_no_inference(cluster):
    table = labelled(TICKETS[:5])
    first = ended(cluster, create(cluster, table, choices=LABELS["choices"]))
    cluster.journal.write_text("")
    scored = ended(cluster, create(cluster, table, **LABELS, reuse=first.id))
    free = ended(cluster, create(cluster, table, choices=LABELS["choices"], reuse=scored.id))
    assert (scored.score["correct"], free.score, cluster.engine_runs()) == (3, None, [])


@pytest.mark.parametrize("as_file", [jsonl, lambda rows: parquet(pa.Table.from_pylist(rows))])
def test_gold_only_runs_the_rows_that_have_gold_and_numbers_them(cluster, as_file):
    rows = [{"Ticket text": f"{n} SAY card", "label": "card" if n % 1500 == 0 else None} for n in range(1, 9001)]
    table = as_file(rows)
    asked = {"input": cluster.upload(table), "model": "fake", "prompt": "{{ Ticket text }}", **LABELS}
    assert cluster.client.preview(**asked, gold_only=True)["estimate"]["rows"] == 6
    found = results(cluster, create(cluster, table, **LABELS, gold_only=True, sample=4))
    assert len(found) == 4
    assert all(row["correct"] and row["Ticket text"] == f"{row['input_row']} SAY card" for row in found)
    (warning,) = ended(cluster, create(cluster, table, **LABELS, sample=10)).warnings
    assert warning.startswith("Only 0 of the sample's 10 rows can be scored") and "--gold-only" in warning


def test_gold_that_cannot_be_checked_but_looks_wrong_is_warned_of(cluster):
    table = jsonl([{"Ticket text": 'SAY {"a": "x"}', "m": {"a": "NA"}}])
    schema = {"properties": {"a": {"type": "string"}, "b": {"type": "string"}}}
    lacking, missing = ended(cluster, create(cluster, table, schema=schema, gold={"a": "m.a", "b": "m.bb"})).warnings
    assert lacking.endswith("not scored: ['b'].") and "(1) have text such as NA" in missing


def test_a_column_with_no_gold_is_warned_of_and_gold_only_refuses_it(cluster):
    table = labelled([("SAY card", "")])
    job = ended(cluster, create(cluster, table, **LABELS))
    assert (job.warnings, job.score["rows"], job.score["accuracy"]) == (
        ["No row has gold, so nothing is scored."],
        0,
        None,
    )
    with pytest.raises(ApiError, match="No row has gold in 'label'"):
        create(cluster, table, **LABELS, gold_only=True)
