"""Each row's outcome, and a filter of rows by their outcomes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple, Self

import msgspec

from headrace.jobs.endpoints import Endpoint
from headrace.jobs.records import Result

WHOLE = "whole"
CUT_OFF = "cut_off"
INVALID_CHOICE = "invalid_choice"
INVALID_JSON = "invalid_json"
ODD_REPLY = "odd_reply"
# This is also the finish reason of an answer that vLLM stopped because it was looping.
REPETITION = "repetition"
# The outcomes of a row that was answered, but not as asked. A failed row's outcome is its error's cause.
FLAWS = (CUT_OFF, INVALID_CHOICE, INVALID_JSON, ODD_REPLY, REPETITION)
# The causes of the rows that had not run when their job ended.
NEVER_RAN = ("batch_cancelled", "batch_expired", "budget_exceeded")
CUT_OFF_REASON = "The answer reached max_tokens before it was whole."
STILL_THINKING_REASON = "The model was still thinking at max_tokens. Raise that, or set think to false."
REPETITION_REASON = (
    "The model kept repeating itself, and was stopped. Retry with a higher temperature or a presence_penalty. "
    "If the repetition is wanted, set params.repetition_detection to null."
)

# A filter may name one of these groups in place of an outcome.
ANY_FAILURE = "any"
NOT_WHOLE = "flawed"


class Grade(msgspec.Struct, gc=False):
    """An answer beside its gold, part by part. A part with no gold is None, and so is a failed or flagged answer."""

    gold: tuple[str | None, ...]
    answer: tuple[str | None, ...] | None
    is_correct: bool

    @classmethod
    def of(cls, gold: tuple[str | None, ...], answer: tuple[str | None, ...] | None) -> Self:
        if answer is None or len(gold) == 1:
            return cls(gold, answer, gold == answer)
        return cls(gold, answer, all(wanted in (None, given) for wanted, given in zip(gold, answer, strict=True)))

    def of_part(self, part: int) -> "Grade | None":
        gold = self.gold[part]
        return None if gold is None else Grade.of((gold,), self.answer and (self.answer[part],))


class Verdict(NamedTuple):
    """`error` is the text of the result's error column. With several samples, `confidence` is the lowest."""

    outcome: str
    error: str | None = None
    labels: Collection[str] = ()
    confidence: float | None = None
    grade: Grade | None = None
    # The gold as `/rows` shows it.
    gold: object = None
    # The output and the finish reason, where a vote or a calibration chose them.
    chosen: tuple[object, object] | None = None

    @property
    def failed(self) -> bool:
        return self.outcome != WHOLE and self.outcome not in FLAWS


Judge = Callable[[Result], Verdict]


def of_reply(endpoint: Endpoint, result: Result) -> Verdict:
    """The verdict on a row whose answer need not fit any choices or schema."""
    reply = result.reply
    _, finishes, error = endpoint.show(reply)
    if error:
        return Verdict(ODD_REPLY if reply.ok else reply.cause or "error", error)
    if REPETITION in (finishes if isinstance(finishes, list) else [finishes]):
        return Verdict(REPETITION, f"{REPETITION}: {REPETITION_REASON}")
    return Verdict(CUT_OFF if endpoint.summarise(reply).cut_off else WHOLE)


@dataclass(frozen=True)
class RowFilter:
    outcome: str | None = None
    label: str | None = None
    confidence_from: float | None = None
    confidence_below: float | None = None
    correct: bool | None = None
    gold: str | None = None
    # The position of the part of an answer that `correct`, `gold` and `label` are about, if not the whole answer.
    part: int | None = None

    @property
    def cause(self) -> str | None:
        """The cause to look for, if the filter takes only failed rows."""
        return None if self.outcome in (WHOLE, NOT_WHOLE, *FLAWS) else self.outcome

    @property
    def searches(self) -> bool:
        """Whether the filter has to read answers to find its rows. Postgres knows only where the failures are."""
        return self != RowFilter(self.cause)

    def takes(self, verdict: Verdict) -> bool:
        return (
            self._takes_answer(verdict) and self._takes_outcome(verdict) and self._takes_confidence(verdict.confidence)
        )

    def _takes_answer(self, verdict: Verdict) -> bool:
        grade = verdict.grade
        if grade and self.part is not None:
            grade = grade.of_part(self.part)
        if grade is None:
            return self.correct is None and self.gold is None and (self.label is None or self.label in verdict.labels)
        has_label = self.label is None or self.label in verdict.labels or (self.label,) == grade.answer
        has_gold = self.gold is None or (self.gold,) == grade.gold
        return has_label and has_gold and self.correct in (None, grade.is_correct)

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
