"""Labels that can be trusted, and a cascade over the doubtful ones."""

import json

import pyarrow as pa
import pytest

from headrace.client import ApiError
from tests.api.routes.test_jobs import create, ended, results, tickets
from tests.support.fake_engine import answer_to

LABELS = {"choices": ["card", "re.fund"], "params": {"temperature": 0}}
ROWS = ["SURE 0.9 SAY card", "SURE 0.55 SAY re.fund", "SURE 0.7 SAY card", "REFUSE"]


def test_confidence_and_scores_have_columns_in_every_format(cluster):
    job = create(cluster, tickets(*ROWS), **LABELS, scores=True)
    rows, table = results(cluster, job), results(cluster, job, "parquet")
    assert [row["confidence"] for row in rows] == [0.9, 0.55, 0.7, None]
    assert rows[1]["scores"] == pytest.approx({"card": 0.45, "re.fund": 0.55})
    assert table.to_pylist() == rows
    assert table["scores"].type == pa.struct({"card": pa.float64(), "re.fund": pa.float64()})
    assert json.loads(results(cluster, job, "csv")[1]["scores"]) == rows[1]["scores"]
    assert ended(cluster, job).warnings == []
    (alone,) = results(cluster, create(cluster, tickets(ROWS[0]), **LABELS, confidence=True))
    assert (alone["confidence"], "scores" in alone) == (0.9, False)


def test_a_cascade_runs_only_the_doubtful_rows_and_names_each_rows_model(cluster):
    job = ended(cluster, create(cluster, tickets(*ROWS[:3]), **LABELS, confidence=True))
    cluster.journal.write_text("")
    worker = cluster.worker("idle")
    try:
        cascade = cluster.client.retry(job.id, model="idle", min_confidence=0.7)
        assert [row["model"] for row in results(cluster, cascade)] == ["fake", "idle", "fake"]
        assert cluster.engine_runs() == [answer_to(ROWS[1])]
        assert ended(cluster, cascade).warnings == []
        every = cluster.client.retry(job.id, model="idle", min_confidence=1, reuse=cascade.id)
        assert [row["model"] for row in results(cluster, every)] == ["idle"] * 3
        assert sorted(cluster.engine_runs()) == sorted(map(answer_to, ROWS[:3]))
        # The threshold is not inherited.
        assert ended(cluster, cluster.client.retry(cascade.id)).raw["speed"]["rows_reused"] == 3
    finally:
        cluster.stop_roles([worker])


def test_an_answer_with_no_confidence_is_warned_of_and_kept(cluster):
    job = ended(cluster, create(cluster, tickets("SAY card"), **LABELS, confidence=True))
    assert job.warnings == ["Some answers (1) have no confidence, since their engine gives none."]
    assert ended(cluster, cluster.client.retry(job.id, min_confidence=0.5)).raw["speed"]["rows_reused"] == 1


@pytest.mark.parametrize(
    ("asked", "cards", "words"),
    [
        ({"params": {}, "choices": ["card", "re.fund", "Other"]}, 10, None),
        (
            {"choices": {"card": "A card", "re.fund": ""}, "instruct": False},
            10,
            "does not see the labels' descriptions",
        ),
        ({"choices": ["card", "re.fund", "x" * 20_000]}, 10, "The model is not told the labels"),
        ({"confidence": True}, 10, "Some answers (3) have less confidence than a guess"),
        ({}, 19, "Nearly every answer is 'card' (19 of 20)"),
    ],
)
def test_labels_that_are_not_to_be_trusted_are_warned_of(cluster, asked, cards, words):
    rows = [f"{n} SURE {0.4 if n < 3 else 0.6} SAY {'card' if n < cards else 're.fund'}" for n in range(20)]
    warnings = ended(cluster, create(cluster, tickets(*rows), **LABELS | asked)).warnings
    assert [words in warning for warning in warnings] == ([True] if words else [])


@pytest.mark.parametrize(
    ("asked", "param", "words"),
    [
        ({"confidence": True}, "confidence", "needs choices"),
        ({"scores": True, "task": "classify"}, "scores", "needs choices"),
        ({"scores": True, "choices": list(map(str, range(1001)))}, "scores", "up to 1,000 choices"),
        ({"confidence": True, "choices": ["a", "b"], "model": "hosted"}, "confidence", "remote server"),
    ],
)
def test_confidence_that_cannot_be_had_is_refused(cluster, asked, param, words):
    with pytest.raises(ApiError, match=words) as refusal:
        create(cluster, tickets("a"), **asked)
    assert (refusal.value.status, refusal.value.param) == (400, param)


def test_a_cascade_needs_confidence(cluster):
    job = ended(cluster, create(cluster, tickets("SAY card"), **LABELS))
    with pytest.raises(ApiError, match="needs a job that has a confidence column"):
        cluster.client.retry(job.id, min_confidence=0.5)


def test_a_schemas_confidence_has_columns_and_serves_a_cascade(cluster):
    schema = {"type": "object", "properties": {"urgent": {"type": "boolean"}, "note": {"type": "string"}}}
    rows = tickets(*(f'SURE {sure} SAY {{"urgent": true}}' for sure in (0.9, 0.6)))
    job = create(cluster, rows, schema=schema, confidence=True)
    found = results(cluster, job)
    assert [(row["urgent_confidence"], row["confidence"]) for row in found] == [(0.9, 0.9), (0.6, 0.6)]
    assert "note_confidence" not in found[0]
    assert [row["row"] for row in cluster.client.rows(job.id, confidence_below=0.7)] == [2]
    assert cluster.client.preview_retry(job.id, min_confidence=0.7)["rows_to_run"] == 1
    assert ended(cluster, cluster.client.retry(job.id, min_confidence=0.7)).raw["speed"]["rows_reused"] == 1
