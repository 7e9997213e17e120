"""Scores answers against gold, with 95% intervals."""

import re
from collections import Counter

import numpy
from scipy import stats
from sklearn.metrics import f1_score


def _interval(statistic, *columns):
    """By resampling the rows."""
    found = stats.bootstrap(
        columns, statistic, paired=True, vectorized=False, method="percentile", n_resamples=1000, rng=0
    )
    return [statistic(*columns), *found.confidence_interval]


def accuracy(right):
    """With Wilson's interval."""
    return [numpy.mean(right), *stats.binomtest(sum(right), len(right)).proportion_ci(method="wilson")]


def lead(ours, theirs):
    """One accuracy less another, on the same rows."""
    return _interval(numpy.mean, numpy.subtract(ours, theirs, dtype=float))


def of_labels(gold, given):
    def macro_f1(some_gold, some_given):
        return f1_score(some_gold, some_given, labels=numpy.unique(some_gold), average="macro")

    right = [wanted == label for wanted, label in zip(gold, given, strict=True)]
    commonest = max(Counter(given).values()) / len(given)
    return {"right": right, "f1": _interval(macro_f1, numpy.array(gold), numpy.array(given)), "commonest": commonest}


def of_phrases(gold, given):
    """As SQuAD is scored: an exact match, and the F1 of the words, without case, punctuation or articles."""
    pairs = [(words(wanted), words(phrase or "")) for wanted, phrase in zip(gold, given, strict=True)]
    overlaps = [2 * (Counter(one) & Counter(other)).total() / (len(one) + len(other)) for one, other in pairs]
    return {"right": [one == other for one, other in pairs], "f1": _interval(numpy.mean, numpy.array(overlaps))}


def words(text):
    return [word for word in re.findall(r"\w+", text.lower()) if word not in ("a", "an", "the")]


def percent(figures):
    """A figure and its interval."""
    middle, low, high = (round(100 * figure) for figure in figures)
    return f"{middle} ({low}–{high})" if low >= 0 else f"{middle} ({low} to {high})"
