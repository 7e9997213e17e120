"""A job's answers, counted by flaw, label and confidence. The rows that failed are in its Tally."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from headrace.jobs.outcomes.verdicts import WHOLE, Verdict

# Confidence is counted in thousandths. The last step holds only a confidence of exactly 1.
_STEPS = 1000
_EDGES = [step / _STEPS for step in range(_STEPS + 1)]
BANDS = 10

# Each counter is stored as a list of pairs, since the keys of a JSON object cannot be numbers.
StoredCounts = dict[str, list[tuple[str | int, int]]]


def _step(confidence: float) -> int:
    # This compares as a retry does. Multiplying by 1000 could round a confidence into the next step.
    return max(bisect_right(_EDGES, confidence) - 1, 0)


def is_counted_exactly(confidence: float) -> bool:
    return _EDGES[_step(confidence)] == confidence


@dataclass
class AnswerCounts:
    flaws: Counter[str] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)
    # Rows by step. Flawed rows are counted apart, because a retry runs them again whatever their confidence.
    whole_confidences: Counter[int] = field(default_factory=Counter)
    flawed_confidences: Counter[int] = field(default_factory=Counter)

    def add(self, verdict: Verdict) -> None:
        is_whole = verdict.outcome == WHOLE
        if not is_whole and not verdict.failed:
            self.flaws[verdict.outcome] += 1
        for label in verdict.labels:
            self.labels[label] += 1
        if verdict.confidence is not None:
            confidences = self.whole_confidences if is_whole else self.flawed_confidences
            confidences[_step(verdict.confidence)] += 1

    def doubtful(self, min_confidence: float) -> int:
        """The whole answers below `min_confidence`. If that lies between two steps, the count is an upper bound."""
        return sum(rows for step, rows in self.whole_confidences.items() if _EDGES[step] < min_confidence)

    def bands(self) -> list[int]:
        """The rows in each tenth of confidence."""
        bands = [0] * BANDS
        for step, rows in (self.whole_confidences + self.flawed_confidences).items():
            bands[min(step * BANDS // _STEPS, BANDS - 1)] += rows
        return bands

    def stored(self) -> StoredCounts:
        return {name: list(counts.items()) for name, counts in vars(self).items()}

    def add_stored(self, stored: StoredCounts) -> None:
        for name, counts in vars(self).items():
            counts.update(dict(stored[name]))

    @classmethod
    def load(cls, stored: StoredCounts) -> Self:
        loaded = cls()
        loaded.add_stored(stored)
        return loaded
