"""Rows that need no inference."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from headrace.formats.sorting import Sorter
from headrace.jobs.outcomes.verdicts import WHOLE, Judge
from headrace.jobs.records import Origin, Result


class KnownAnswer(Result):
    """A row's answer from an earlier job or a proxy. With no `origin`, it is planning's refusal of the row."""


def answer_sorter(scratch: Path | None) -> Sorter[KnownAnswer]:
    return Sorter(KnownAnswer, KnownAnswer.size, scratch, attrgetter("row"), 8 * 2**20)


@dataclass(frozen=True)
class EarlierAnswers:
    """An earlier job's results, as a source of known answers. A retry matches them by row, and reuse by request."""

    results: Iterator[Result]
    origin: Origin
    judge: Judge
    # The same request would cut free text off again, so only a retry runs such a row anew.
    keeps_cut_off_text: bool = False
    min_confidence: float | None = None
    # A proxy whose answers no longer stand.
    dropped_proxy: str | None = None
    # Takes each answer that is set aside.
    add_fallback: Callable[[KnownAnswer], None] | None = None

    def accepts(self, result: Result) -> bool:
        """Whether the new job can keep this answer."""
        if self._is_dropped(result):
            return False
        verdict = self.judge(result)
        if self.min_confidence and verdict.confidence is not None and verdict.confidence < self.min_confidence:
            return False
        return verdict.outcome == WHOLE or (self.keeps_cut_off_text and verdict.error is None)

    def set_aside(self, result: Result) -> None:
        """Save the answer of a row that runs again, in case the retry stops first.

        A dropped proxy's answer is not saved, since the retry's audit says nothing of it.
        """
        if self.add_fallback and result.reply.ok and not self._is_dropped(result):
            self.add_fallback(self.known(result))

    def _is_dropped(self, result: Result) -> bool:
        return bool(self.dropped_proxy and result.origin and result.origin.model == self.dropped_proxy)

    def known(self, result: Result) -> KnownAnswer:
        """An answer that the earlier job had itself kept still names the job that gave it."""
        origin = result.origin or self.origin
        return KnownAnswer(result.row, result.id, result.reply, result.request, origin, result.fingerprint)
