"""Learns each label's bias from gold rows, and decides whether to use it. This module is slow to import.

The fit is a multinomial logistic regression on the logarithms of the scores, with a bias for each label and one slope.
docs/benchmarks.md says how its constants were chosen.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy import optimize, special, stats

from headrace.formats.checkpoints import checkpoint
from headrace.jobs.quality.calibration import FOLDS, Calibration, Fit
from headrace.jobs.quality.evidence import GoldRow

_Floats: TypeAlias = NDArray[np.float64]
_Integers: TypeAlias = NDArray[np.int64]

# These penalties hold the biases near 0 and the slope near 1, where a few rows say little.
_BIAS_PENALTY = 0.5
_SLOPE_PENALTY = 1.0
# The slope's logarithm stays within this, so that no power of a score rounds to zero.
_MOST_LOG_SLOPE = 3.0
# Folds often gain one row by chance.
_LEAST_GAIN = 2
_SIGNIFICANT = 0.01
# Thousands of rows show any difference between two mixes of labels, though a smaller one than this does no harm.
_HARMLESS_DIFFERENCE = 0.1
_LEFT_ALONE = "The answers are not calibrated, since"


def fitted(
    calibration: Calibration, labels: Sequence[str], rows: Sequence[GoldRow], others: Mapping[int, int]
) -> Calibration:
    """`others` counts the rows that have no gold, by their answers."""
    rows = sorted(rows)
    gold, answers = (np.array([getattr(row, name) for row in rows], np.int64) for name in ("gold", "answer"))
    right = int((gold == answers).sum())
    unchanged = replace(calibration, is_fitted=True, rows=len(rows), right_before=right, right_after=right)
    counts = np.bincount(gold, minlength=len(labels))
    if np.count_nonzero(counts) < 2:
        return replace(unchanged, message=f"{_LEFT_ALONE} that needs answered gold rows of at least two labels.")
    is_typical = _is_same_mix(
        np.bincount(answers, minlength=len(labels)), [others.get(n, 0) for n in range(len(labels))]
    )
    if not is_typical and not counts.all():
        # A fit would make a missing label vanish, and folds of the same rows could not show the harm.
        fault = f"the gold rows are unlike the others, and none has the label {labels[int(counts.argmin())]!r:.80}"
        return replace(unchanged, message=f"{_LEFT_ALONE} {fault}. Give gold to rows from all over the table.")
    # The gold's mix of labels is learned only if it is the table's, and is more uneven than chance would make it.
    learns_mix = is_typical and stats.chisquare(counts).pvalue < _SIGNIFICANT
    weights = np.ones(len(rows)) if learns_mix else 1 / counts[gold]
    weights /= weights.mean()
    logits = np.log([row.scores for row in rows])
    folds, held_out = _cross_validated(logits, gold, weights, np.array([row.fold for row in rows]))
    gains = (held_out == gold).astype(int) - (answers == gold)
    right_after = right + int(gains.sum())
    figures = f"{right / len(rows):.0%} to {right_after / len(rows):.0%} on {len(rows):,} gold rows"
    if gains.sum() < _LEAST_GAIN or gains @ weights <= 0:
        but = ", but none if every label counts alike" if gains.sum() >= _LEAST_GAIN else ""
        message = f"{_LEFT_ALONE} folds show no clear gain: from {figures}{but}."
        return replace(unchanged, message=message, right_after=right_after)
    message = f"Calibration took the accuracy from {figures}, each answered by a fit that had not seen it."
    return replace(unchanged, message=message, right_after=right_after, fit=_fit(logits, gold, weights), folds=folds)


def _is_same_mix(ours: _Integers, others: Sequence[int]) -> bool:
    """Whether two groups of rows could have the same shares of each answer."""
    table = np.array([ours, others])
    table = table[:, table.any(axis=0)]
    if not table.any(axis=1).all():
        return True
    first, second = table / table.sum(axis=1, keepdims=True)
    if np.abs(first - second).sum() / 2 < _HARMLESS_DIFFERENCE:
        return True
    # Most labels have too few rows for the test's usual approximation.
    method = stats.MonteCarloMethod(n_resamples=999, rng=0)
    return bool(stats.chi2_contingency(table, correction=False, method=method).pvalue >= _SIGNIFICANT)


def _cross_validated(
    logits: _Floats, gold: _Integers, weights: _Floats, fold_of: _Integers
) -> tuple[list[Fit], _Integers]:
    """A fit without each fold, and each row's answer by its own fold's fit."""
    folds = []
    answers = np.empty_like(gold)
    for fold in range(FOLDS):
        held = fold_of == fold
        fit = _fit(logits[~held], gold[~held], weights[~held])
        answers[held] = (fit.power * logits[held] + fit.biases).argmax(axis=1)
        folds.append(fit)
    return folds, answers


def _fit(logits: _Floats, gold: _Integers, weights: _Floats) -> Fit:
    rows = np.arange(len(gold))

    def loss_and_gradient(point: _Floats) -> tuple[float, _Floats]:
        checkpoint()
        log_slope, biases = point[0], point[1:]
        sloped = np.exp(log_slope) * logits
        log_scores = special.log_softmax(sloped + biases, axis=1)
        errors = np.exp(log_scores)
        errors[rows, gold] -= 1
        errors *= weights[:, None]
        penalty = (_BIAS_PENALTY * biases @ biases + _SLOPE_PENALTY * log_slope**2) / 2
        by_slope = (errors * sloped).sum() + _SLOPE_PENALTY * log_slope
        by_biases = errors.sum(axis=0) + _BIAS_PENALTY * biases
        return penalty - weights @ log_scores[rows, gold], np.append(by_slope, by_biases)

    labels = logits.shape[1]
    bounds = [(-_MOST_LOG_SLOPE, _MOST_LOG_SLOPE), *[(None, None)] * labels]
    best = optimize.minimize(loss_and_gradient, np.zeros(labels + 1), jac=True, method="L-BFGS-B", bounds=bounds).x
    return Fit(round(float(np.exp(best[0])), 4), best[1:].round(4).tolist())
