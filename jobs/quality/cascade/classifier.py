"""A logistic regression from the proxy's vectors to the model's labels."""

import warnings
from typing import NamedTuple, Self

import msgspec
import numpy as np
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from headrace.formats.checkpoints import checkpoint
from headrace.jobs.quality.cascade.vectors import Floats, Integers, Scores

_INVERSE_PENALTY = 30
# A fit of many rows and labels takes minutes, so it goes in stretches, between which it can give way to other jobs.
_STEPS_A_STRETCH = 40
_MOST_STRETCHES = 5

# A fit then leaves the other cores to other jobs and to engines, and is the same on a machine of any size.
threadpool_limits(1, "blas")
# The audit judges the fit as it is, whether or not it has converged.
warnings.filterwarnings("ignore", category=ConvergenceWarning, module=r"sklearn\.linear_model")


class Guesses(NamedTuple):
    """A margin is the lead of a row's likeliest label over its next, in probability."""

    labels: Integers
    margins: Scores


class Classifier(msgspec.Struct):
    """It is stored, so that the rows that it answers are ordered as the audited rows were."""

    # The labels that it has seen, as places in the job's choices.
    labels: list[int]
    # A row of float32 for each label.
    weights: bytes
    biases: list[float]

    @classmethod
    def fitted(cls, vectors: Floats, labels: Integers) -> Self:
        seen = np.unique(labels)
        if len(seen) == 1:
            return cls(seen.tolist(), np.zeros_like(vectors[:1]).tobytes(), [0])
        # Some embedders put every text in a narrow cone, where the same penalty would be far stronger.
        centre = vectors.mean(axis=0)
        spread = float(np.sqrt(vectors.var(axis=0).sum())) or 1
        fit = _regression((vectors - centre) / spread, labels)
        weights = fit.coef_ / spread
        biases = fit.intercept_ - weights @ centre
        if len(seen) == 2:
            # scikit-learn gives only the second label's lead over the first.
            weights, biases = np.vstack([0 * weights, weights]), np.append(0, biases)
        return cls(seen.tolist(), weights.astype(np.float32).tobytes(), biases.tolist())

    def guess(self, vectors: Floats) -> Guesses:
        weights = np.frombuffer(self.weights, np.float32).reshape(len(self.labels), -1)
        shares = softmax(vectors @ weights.T + np.array(self.biases), axis=1)
        places = np.arange(len(shares)), shares.argmax(axis=1)
        best = shares[places]
        shares[places] = 0
        return Guesses(np.array(self.labels)[places[1]], best - shares.max(axis=1))


def _regression(vectors: Floats, labels: Integers) -> LogisticRegression:
    fit = LogisticRegression(C=_INVERSE_PENALTY, max_iter=_STEPS_A_STRETCH, warm_start=True)
    for _ in range(_MOST_STRETCHES):
        checkpoint()
        if fit.fit(vectors, labels).n_iter_.max() < _STEPS_A_STRETCH:
            break
    return fit
