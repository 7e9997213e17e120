"""How many rows a cascade asks the model. docs/benchmarks.md says how the constants were chosen."""

import math
from fractions import Fraction
from typing import NamedTuple, Self

# The first round is of random rows, and the others of doubtful ones. A classifier is too sure of itself to stop sooner.
LESSONS = 5
_LEAST_LESSON_ROWS = 40
_LEAST_AUDIT_ROWS = 100
# These keep the fit and the audit in memory, however large the table is.
_MOST_LESSON_ROWS = 4000
_MOST_AUDIT_ROWS = 20_000
# An audit that expects fewer disagreements than this could tolerate none.
_LEAST_EXPECTED = 5


class Sizes(NamedTuple):
    """The rows of each round that the classifier learns from, and those of the audit."""

    lesson: int
    audit: int

    @classmethod
    def of(cls, rows: int, labels: int, target: float) -> Self:
        """`target` is below 1."""
        lesson = 1.3 * rows**0.5 * (labels / 10) ** 0.4
        # An audit's margin of error costs rows too. The sum of the two costs is least near this power.
        audit = 0.23 * (rows**2 / (1 - target)) ** (1 / 3)
        return cls(
            round(min(max(lesson, 3 * labels, _LEAST_LESSON_ROWS), _MOST_LESSON_ROWS)),
            round(max(min(audit, _MOST_AUDIT_ROWS), _LEAST_EXPECTED / (1 - target), _LEAST_AUDIT_ROWS)),
        )

    @property
    def least(self) -> int:
        """The fewest rows that the model answers."""
        return LESSONS * self.lesson + self.audit


def why_no_proxy(rows: int, labels: int, target: float) -> str | None:
    """Why the model must answer all of `rows`, where that is known before any runs."""
    if target == 1:
        return "the target is 100%"
    if not rows:
        return "no row is left to run"
    least = Sizes.of(rows, labels, target).least
    if 2 * least <= rows:
        return None
    return (
        f"the {rows:,} rows to run are too few: with {labels:,} labels and a target of {percent(target)}, learning "
        f"and the audit take at least {least:,} rows, and a proxy pays only with twice that"
    )


def allowed_disagreements(rows: int, target: float) -> int:
    # In floating point, 1 - 0.9 is a little under a tenth.
    return math.floor((1 - Fraction(str(target))) * rows)


def percent(target: float) -> str:
    return f"{100 * target:.6g}%"
