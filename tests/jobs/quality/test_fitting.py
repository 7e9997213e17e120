"""When a calibration is used, and what it gains on rows that it has not seen."""

import io
from array import array
from collections import Counter

import numpy as np
import pytest
from scipy.special import softmax

from headrace.jobs import row_ids
from headrace.jobs.options import JobOptions
from headrace.jobs.planning.planner import Planner
from headrace.jobs.quality.calibration import FOLDS, Calibration
from headrace.jobs.quality.evidence import Evidence, GoldRow
from headrace.jobs.quality.fitting import fitted
from headrace.jobs.records import PLAN, Reply, Result
from headrace.jobs.tables.planning import plan_table
from tests.formats.tables.test_reading import open_table
from tests.support.planning import alone

LABELS = list("abcd")


def table(seed, bias, mix=(0.25,) * 4, rows=2000):
    draw = np.random.default_rng(seed)
    truth = draw.choice(4, rows, p=mix)
    return truth, softmax(2 * (2 * np.eye(4)[truth] + draw.normal(size=(rows, 4))) + bias, axis=1)


def calibrated(truth, scores, gold):
    """The calibration, and what it gains on the other rows."""
    answers = scores.argmax(axis=1)
    in_turn = enumerate(sorted(gold, key=lambda n: truth[n]))
    rows = [GoldRow(n, place % FOLDS, truth[n], answers[n], array("d", scores[n])) for place, n in in_turn]
    others = np.setdiff1d(np.arange(len(truth)), gold)
    found = fitted(Calibration(jobs=[]), LABELS, rows, Counter(answers[others[:400]]))
    after = (found.fit.power * np.log(scores) + found.fit.biases).argmax(axis=1) if found.fit else answers
    return found, (after == truth)[others].mean() - (answers == truth)[others].mean()


@pytest.mark.parametrize(
    ("bias", "mix", "least_mean", "least"),
    [
        ([5, 0, 0, -2], (0.25,) * 4, 0.15, 0),
        ([0, 5, 0, 0], (0.85, 0.05, 0.05, 0.05), 0.4, 0.3),
        ([0, 0, 0, 0], (0.25,) * 4, -0.005, -0.03),
    ],
)
def test_a_bias_is_removed_and_a_fair_model_is_not_hurt(bias, mix, least_mean, least):
    gains = [calibrated(*table(seed, bias, mix), range(32))[1] for seed in range(12)]
    assert np.mean(gains) > least_mean and min(gains) >= least


def test_gold_from_the_top_of_a_sorted_table_does_not_make_the_other_labels_vanish():
    truth, scores = table(0, [0, 0, 2, 2])
    top = [*np.flatnonzero(truth == 0)[:20], *np.flatnonzero(truth == 1)[:20]]
    found, gain = calibrated(truth, scores, top)
    assert (found.fit, gain) == (None, 0)
    assert "unlike the others, and none has the label 'c'" in found.message
    assert "at least two labels" in calibrated(truth, scores, top[:20])[0].message


def test_a_mix_of_labels_that_only_the_gold_has_is_not_learned():
    truth, scores = table(0, [0, 0, 0, 0])
    gold = [n for label, rows in enumerate([200, 8, 8, 8]) for n in np.flatnonzero(truth == label)[:rows]]
    assert calibrated(truth, scores, gold)[1] > -0.02


def test_the_rows_that_a_fit_learns_from_are_planned_first_and_are_few():
    options = JobOptions(input="", model="", prompt="{{ text }}", choices=["a", "b"], gold="g", calibrate=True)
    content = "text,g\n" + "".join(f"{n},{'ab'[n % 2] * (n > 19_960)}\n" for n in range(1, 20_001))
    planner = Planner(options.endpoint, sink := io.BytesIO(), None)
    plan = plan_table(open_table(content, ["text"]), options, planner, io.BytesIO(), alone())
    tasks = list(PLAN.unpack(sink.getvalue()))
    folds = Counter(row_ids.gold_in(task.ids[0]).fold for task in tasks if task.ids[0])
    assert (len(folds), plan.report.gold_rows) == (FOLDS, 40) and max(folds.values()) - min(folds.values()) <= 2

    def is_whole_without(unfinished):
        evidence = Evidence(options, Calibration(jobs=[]), "job", 20_000, 40)
        for task in unfinished:
            evidence.add(Result(task.rows[0], task.ids[0], Reply.missing("batch_cancelled", "")))
        return evidence.is_whole

    assert is_whole_without(tasks[2100:]) and not is_whole_without(tasks[400:])
