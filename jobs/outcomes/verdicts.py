"""What came of a row, and choosing rows by it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from headrace.jobs.endpoints import Endpoint
from headrace.jobs.records import Reply

WHOLE = "whole"
CUT_OFF = "cut_off"
INVALID_CHOICE = "invalid_choice"
INVALID_JSON = "invalid_json"
ODD_REPLY = "odd_reply"
# The outcomes of a row that was answered, but not as asked. That of a failed row is its cause.
FLAWS = (CUT_OFF, INVALID_CHOICE, INVALID_JSON, ODD_REPLY)
CUT_OFF_REASON = "The answer reached max_tokens before it was whole."

# Groups of outcomes.
ANY_FAILURE = "any"
NOT_WHOLE = "flawed"


class Verdict(NamedTuple):
    """`error` is as the result's column has it. Of several samples, `confidence` is the lowest."""

    outcome: str
    error: str | None = None
    labels: Collection[str] = ()
    confidence: float | None = None

    @property
    def failed(self) -> bool:
        return self.outcome != WHOLE and self.outcome not in FLAWS


Judge = Callable[[Reply], Verdict]


def of_reply(endpoint: Endpoint, reply: Reply) -> Verdict:
    """For a row that asks nothing of its answer but to be there."""
    _, _, error = endpoint.show(reply)
    if error:
        return Verdict(ODD_REPLY if reply.ok else reply.cause or "error", error)
    return Verdict(CUT_OFF if endpoint.summarise(reply).cut_off else WHOLE)


@dataclass(frozen=True)
class RowFilter:
    """`outcome` may be a group."""

    outcome: str | None = None
    label: str | None = None
    confidence_from: float | None = None
    confidence_below: float | None = None

    @property
    def cause(self) -> str | None:
        """That of the failures, if it wants no other rows."""
        return None if self.outcome in (WHOLE, NOT_WHOLE, *FLAWS) else self.outcome

    @property
    def searches(self) -> bool:
        """Whether only reading the answers tells where its rows are."""
        return self != RowFilter(self.cause)

    def takes(self, verdict: Verdict) -> bool:
        has_label = self.label is None or self.label in verdict.labels
        return has_label and self._takes_outcome(verdict) and self._takes_confidence(verdict.confidence)

    def _takes_outcome(self, verdict: Verdict) -> bool:
        if self.outcome == ANY_FAILURE:
            return verdict.failed
        if self.outcome == NOT_WHOLE:
            return verdict.outcome != WHOLE
        return self.outcome in (None, verdict.outcome)

    def _takes_confidence(self, confidence: float | None) -> bool:
        least, bound = self.confidence_from, self.confidence_below
        if confidence is None:
            return least is None and bound is None
        return (least is None or confidence >= least) and (bound is None or confidence < bound)
