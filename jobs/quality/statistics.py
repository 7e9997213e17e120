"""Intervals, tests and metrics. SciPy and scikit-learn take a second to import, so each is imported when it is used."""

from collections.abc import Sequence
from typing import NamedTuple

from headrace.jobs.quality.grades import LabelCounts

_OTHER = -1


class LabelMetrics(NamedTuple):
    precision: float
    recall: float
    f1: float


def wilson_interval(right: int, rows: int) -> tuple[float, float]:
    """The 95% interval of an accuracy."""
    from scipy.stats import binomtest

    low, high = binomtest(right, rows).proportion_ci(method="wilson")
    return float(low), float(high)


def mcnemar_p_value(fixed: int, broken: int) -> float:
    """The exact two-sided test of whether a change is as likely to fix a row as to break one."""
    from scipy.stats import binomtest

    return float(binomtest(fixed, fixed + broken).pvalue) if fixed + broken else 1.0


def label_metrics(labels: Sequence[LabelCounts]) -> list[LabelMetrics]:
    """A label that was never given has a precision of 0, and one that is never the gold has a recall of 0."""
    if not labels:
        return []
    from sklearn.metrics import precision_recall_fscore_support

    # Three weighted rows stand for all of a label's rows.
    numbers = list(range(len(labels)))
    gold = [each for number in numbers for each in (number, number, _OTHER)]
    given = [each for number in numbers for each in (number, _OTHER, number)]
    weights = [rows for each in labels for rows in (each.right, each.missed, each.wrongly_given)]
    *metrics, _ = precision_recall_fscore_support(gold, given, labels=numbers, sample_weight=weights, zero_division=0)
    return [LabelMetrics(*map(float, each)) for each in zip(*metrics, strict=True)]
