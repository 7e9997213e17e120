"""A job's calibration as it is stored, and as it is applied to a row's scores."""

import math
from collections.abc import Iterable, Sequence

import msgspec

from headrace.jobs import row_ids
from headrace.jobs.endpoints import Body
from headrace.jobs.records import Result

FOLDS = 8
# A score of zero has no logarithm, and no bias could lift it.
_LEAST_SCORE = 1e-9


class Fit(msgspec.Struct, array_like=True):
    """A label's calibrated score is in proportion to `score ** power * exp(bias)`."""

    power: float
    biases: list[float]


class Calibration(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Planning begins it. Assembly fits it once all its evidence has run, and a retry then inherits it unchanged."""

    # The jobs whose answers it is for. A retry with another model or prompt has other biases.
    jobs: list[str]
    is_fitted: bool = False
    # What was done and why, in words.
    message: str = ""
    # The gold rows that it learned from, and how many of them were right without it, and in folds with it.
    rows: int = 0
    right_before: int = 0
    right_after: int = 0
    # None if the answers are left alone. A gold row gets its fold's fit, which has not seen the row.
    fit: Fit | None = None
    folds: list[Fit] = []

    def is_for(self, result: Result, job_id: str) -> bool:
        """Whether it applies to this result of the job `job_id`, which may have kept it from another."""
        return (result.origin.job_id if result.origin else job_id) in self.jobs

    def for_retry(self, parent_id: str, new_jobs: Iterable[str], *, asks_alike: bool) -> "Calibration":
        """`new_jobs` gave the answers that the retry does not take from its parent."""
        if asks_alike and parent_id in self.jobs:
            return msgspec.structs.replace(self, jobs=[*self.jobs, *new_jobs])
        return self if self.is_fitted else Calibration(jobs=list(new_jobs))


def scores_in(choice: Body, labels: Sequence[str]) -> list[float] | None:
    """Each label's score in a reply's choice. An engine that cannot score labels gives none."""
    try:
        scores = choice["scores"]
        return [scores[label] + _LEAST_SCORE for label in labels]
    except (LookupError, TypeError):
        return None


class Calibrator:
    def __init__(self, calibration: Calibration, labels: Sequence[str], job_id: str) -> None:
        assert calibration.fit
        self._labels = labels
        self._job_id = job_id
        self._calibration = calibration
        fits = [*calibration.folds, calibration.fit]
        *self._folds, self._whole = ((fit.power, list(map(math.exp, fit.biases))) for fit in fits)

    def revise(self, result: Result, choice: Body) -> str | None:
        """Calibrate a choice's `confidence` and `scores`, and return its label. None leaves the choice alone."""
        scores = scores_in(choice, self._labels)
        if scores is None or not self._calibration.is_for(result, self._job_id):
            return None
        gold = row_ids.gold_in(result.id)
        power, factors = self._folds[gold.fold] if gold else self._whole
        odds = [score**power * factor for score, factor in zip(scores, factors, strict=True)]
        best, total = max(odds), sum(odds)
        choice["confidence"] = best / total
        choice["scores"] = {label: each / total for label, each in zip(self._labels, odds, strict=True)}
        return self._labels[odds.index(best)]
