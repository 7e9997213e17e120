"""The figures of a score, beside scikit-learn's and SciPy's own on the rows."""

import math
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from headrace.api.wire.scores import Score
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes.verdicts import Grade
from headrace.jobs.quality import grades
from headrace.jobs.quality.parts import Parts
from headrace.jobs.quality.statistics import mcnemar_p_value, wilson_interval
from headrace.jobs.report import JobReport

LABELS = list("abcde")
FAILED = "failed"
rows_of_a_job = st.lists(
    st.tuples(st.sampled_from(LABELS), st.sampled_from([*LABELS, FAILED]), st.floats(0, 1)), min_size=1, max_size=60
)


def score_of(rows):
    counted = grades.Grades(Parts(JobOptions(input="", model="", choices=LABELS)), [0])
    for gold, answer, confidence in rows:
        counted.add(
            Grade.of((gold,), None if answer == FAILED else (answer,)), None if answer == FAILED else confidence
        )
    return Score.of(SimpleNamespace(report=JobReport.load(JobReport(grades=counted.counts()).stored())))


@settings(max_examples=60)
@given(rows=rows_of_a_job, most_pairs=st.sampled_from([8, 1000]))
def test_the_figures_are_scikit_learns(rows, most_pairs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grades, "_MOST_PAIRS", most_pairs)
        score = score_of(rows)
    gold, answers, _ = zip(*rows, strict=True)
    labels = [each.label for each in score.labels]
    assert set(labels) == {*gold, *answers} - {FAILED}
    assert score.accuracy == pytest.approx(metrics.accuracy_score(gold, answers))
    by_rows = {"y_true": gold, "y_pred": answers, "labels": labels, "zero_division": 0}
    assert score.macro_f1 == pytest.approx(metrics.f1_score(**by_rows, average="macro"))
    for name, wanted in zip(
        ("precision", "recall", "f1", "rows"), metrics.precision_recall_fscore_support(**by_rows), strict=True
    ):
        assert [getattr(each, name) for each in score.labels] == pytest.approx(list(wanted))


@settings(max_examples=40)
@given(rows=rows_of_a_job)
def test_confusions_and_thresholds_count_the_rows_that_their_filters_take(rows):
    score = score_of(rows)
    gold, answers, _ = zip(*rows, strict=True)
    matrix = metrics.confusion_matrix(gold, answers, labels=LABELS)
    wanted = {
        (a, b): matrix[i, j] for i, a in enumerate(LABELS) for j, b in enumerate(LABELS) if i != j and matrix[i, j]
    }
    assert {(each.gold, each.label): each.rows for each in score.confusions} == wanted
    assert all(each.correct == matrix.diagonal()[LABELS.index(each.label)] for each in score.labels)
    assert [each.rows for each in score.confusions] == sorted(wanted.values(), reverse=True)
    assert bool(score.thresholds) == (set(answers) != {FAILED})
    for each in score.thresholds:
        kept = [(a, b) for a, b, confidence in rows if b != FAILED and confidence >= each.confidence_from]
        assert each.share == len(kept) / len(rows)
        assert each.accuracy == pytest.approx(metrics.accuracy_score(*zip(*kept, strict=True)))


def test_the_matrix_of_twenty_labels_is_whole():
    score = score_of([(f"l{gold}", f"l{answer}", 1) for gold in range(20) for answer in range(20)])
    assert sum(each.correct for each in score.labels) + sum(each.rows for each in score.confusions) == 400


@settings(max_examples=40)
@given(first=st.integers(0, 300), second=st.integers(1, 300))
def test_the_interval_is_wilsons_and_the_test_is_mcnemars(first, second):
    rows, z = first + second, 1.959964
    middle, half = first + z**2 / 2, z * math.sqrt(first * second / rows + z**2 / 4)
    assert wilson_interval(first, rows) == pytest.approx(
        [(middle + d) / (rows + z**2) for d in (-half, half)], abs=1e-6
    )
    tail = sum(math.comb(rows, k) for k in range(min(first, second) + 1)) / 2**rows
    assert mcnemar_p_value(first, second) == pytest.approx(min(2 * tail, 1))
