"""Fixes how far down its order of sureness the proxy may answer.

The order is fixed before the audit is drawn. Walk down it, and stop just before the audit's disagreement number
`tolerated + 1`. The target is missed only if `allowed + 1` disagreements that the audit did not draw come before that.
Then at most `tolerated` of the first `allowed + 1 + tolerated` were drawn, which has a hypergeometric probability.
That holds whatever the model, the proxy and the order of the file are.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from scipy.stats import hypergeom

from headrace.jobs.quality.cascade.report import Audit, LabelAudit

# This is half of what the promise allows. The bound is nearly exact, so at 5% a few hundred jobs would often show more.
_RISK = 0.025
# Every row is surer than this.
_BOTTOM = (-1.0, 0)


class Audited(NamedTuple):
    """Rows are ordered by their margins, and then by their keys. `label` is None if the model gave none."""

    margin: float
    key: int
    guess: int
    label: int | None


class Cut(NamedTuple):
    """The proxy answers the rows whose margin and key come after `threshold`."""

    threshold: tuple[float, int]
    audit: Audit


def tolerated_disagreements(population: int, audited: int, allowed: int) -> int:
    """The most that the audit may find among the rows that the proxy answers. -1 if no finding would be enough."""
    if population - audited <= allowed:
        return audited

    def is_too_risky(found: int) -> bool:
        return bool(hypergeom.cdf(found, population, allowed + 1 + found, audited) > _RISK)

    return bisect_left(range(audited), True, key=is_too_risky) - 1


def cut(rows: Sequence[Audited], population: int, allowed: int, choices: Sequence[str]) -> Cut:
    """`rows` were drawn evenly from `population` rows, of which `allowed` may get another label than the model's."""
    tolerated = tolerated_disagreements(population, len(rows), allowed)
    disagreements = sorted((row[:2] for row in rows if row.guess != row.label), reverse=True)
    if tolerated < 0:
        threshold = (float("inf"), 0)
    else:
        threshold = disagreements[tolerated] if tolerated < len(disagreements) else _BOTTOM
    sure = [row for row in rows if row[:2] > threshold]
    seen = Counter(row.label for row in rows)
    missed = Counter(row.label for row in sure if row.guess != row.label)
    labels = [
        LabelAudit(choices[label], count, missed[label]) for label, count in seen.most_common() if label is not None
    ]
    return Cut(threshold, Audit(len(rows), len(sure), missed.total(), max(tolerated, 0), labels, allowed))
