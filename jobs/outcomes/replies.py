"""Reads a table job's answer from a reply. Voting and calibration happen here, so a stored reply never changes."""

from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from typing import Any

import msgspec

from headrace.formats.tables.cells import encodable
from headrace.jobs import row_ids
from headrace.jobs.endpoints import confidence
from headrace.jobs.endpoints.endpoint import Body, OddReply, Sample
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes import verdicts
from headrace.jobs.outcomes.schema_columns import Fields
from headrace.jobs.outcomes.verdicts import NEVER_RAN, WHOLE, Grade, Verdict
from headrace.jobs.prompts.fitting import how_to_cut
from headrace.jobs.quality.calibration import Calibrator
from headrace.jobs.quality.parts import Parts
from headrace.jobs.quality.voting import Election, Winner
from headrace.jobs.records import Reply, Result

# What reading a reply of the wrong shape may raise.
_MISREAD = (ValueError, LookupError, TypeError, AttributeError)


class Answer(msgspec.Struct, gc=False):
    """One row's cells. With several samples and no vote, each cell but `error` is a list."""

    output: Any
    finish_reason: object
    error: str | None
    # A value for each column of the job's schema.
    typed: Sequence[object]
    outcome: str
    # A value for each optional column.
    extras: Sequence[Any] = ()


class ReplyReader:
    def __init__(
        self,
        options: JobOptions,
        width: int | None = None,
        extras: Collection[str] = (),
        model_labels: Sequence[str] = (),
        calibrator: Calibrator | None = None,
    ) -> None:
        """`width` is a vector's length, `extras` names the optional columns, and `model_labels` are a classifier's."""
        self.options = options
        self.width = width
        self.extras = {name: extra for name, extra in options.possible_extras().items() if name in extras}
        self.shows_cuts = "truncated" in extras
        self.extra_fields = Fields({"properties": {name: extra.schema for name, extra in self.extras.items()}})
        self.fields = None if options.schema is None else Fields(options.schema)
        self._model_labels = model_labels
        self._endpoint = options.endpoint
        self._output = options.endpoint.column
        self._how_to_cut = how_to_cut(options)
        self._several = options.has_several_answers
        self._choices = set(options.choices or ())
        self._gives_labels = bool(options.choices) or options.endpoint.gives_labels
        self._untyped: Sequence[object] = [None] * len(self.fields.types if self.fields else ())
        self._confidence_at = list(self.extras).index("confidence") if "confidence" in self.extras else None
        self._has_gold = options.gold is not None
        self._votes = options.vote
        # Labels can be cast in only so many ways, and counting takes longer than all the rest of reading a row.
        self._winner = lru_cache(4096)(self._count_votes) if options.choices else self._count_votes
        self._calibrator = calibrator

    @cached_property
    def parts(self) -> Parts:
        return Parts(self.options, self._model_labels)

    @cached_property
    def _election(self) -> Election:
        return Election(self.parts)

    def judge(self, result: Result) -> Verdict:
        answer = self.read(result)
        verdict = self.verdict(answer)
        if (self._votes or self._calibrator) and answer.output is not None:
            verdict = verdict._replace(chosen=(answer.output, answer.finish_reason))
        grade = self.grade(result, answer)
        return verdict._replace(grade=grade, gold=self.parts.shown(grade.gold)) if grade else verdict

    def verdict(self, answer: Answer) -> Verdict:
        """What the summary counts of an answer. `judge` adds what a filter or a reader of rows needs."""
        if answer.error:
            return Verdict(answer.outcome, answer.error)
        outputs, confidence = [answer.output], self.confidence(answer)
        if self._several:
            outputs = answer.output
            confidence = min((each for each in confidence or () if each is not None), default=None)
        return Verdict(answer.outcome, None, set(outputs) if self._gives_labels else (), confidence)

    def confidence(self, answer: Answer) -> Any:
        return answer.extras[self._confidence_at] if answer.extras and self._confidence_at is not None else None

    def parts_of(self, answer: Answer) -> tuple[str, ...] | None:
        """None if the row failed or was flagged."""
        return None if answer.error else self.parts.of(answer.output, answer.typed)

    def grade(self, result: Result, answer: Answer) -> Grade | None:
        """A row that the job ended without says nothing of the model, and is not graded."""
        gold = row_ids.gold_in(result.id) if self._has_gold and answer.outcome not in NEVER_RAN else None
        return Grade.of(gold.parts, self.parts_of(answer)) if gold else None

    def read(self, result: Result) -> Answer:
        if not result.reply.ok:
            return self._failure(result.reply)
        try:
            body = self._endpoint.decode(result.reply.body)
            samples = self._endpoint.read(body)
            if self._votes:
                samples = [self._vote(samples, body)]
            elif self._calibrator and samples[0].output in self._choices:
                samples[0].output = self._calibrator.revise(result, body["choices"][0]) or samples[0].output
            answer = self._read_all(samples)
        except OddReply as error:
            # The `openai` engine fails such a row itself. Earlier releases did not, and another engine may not.
            return Answer(None, None, error.as_cell, self._untyped, verdicts.ODD_REPLY)
        if self.extras:
            try:
                answer.extras = self._read_extras(body)
            except _MISREAD as fault:
                if not answer.error:
                    answer.error = OddReply(f"Part of the reply cannot be read: {fault}.").as_cell
                    answer.outcome = verdicts.ODD_REPLY
        return answer

    def _failure(self, reply: Reply) -> Answer:
        advice = f" {self._how_to_cut}" if self._how_to_cut and reply.cause == "context_length_exceeded" else ""
        return Answer(None, None, encodable(reply.error + advice), self._untyped, reply.cause or "error")

    def _vote(self, samples: list[Sample], body: Body) -> Sample:
        """The winning answer. `body` is left with only its choice, which has the share of the votes."""
        winner = self._winner(tuple([(sample.output, sample.finish_reason) for sample in samples]))
        if winner is None:
            return samples[0]
        shares = {"confidence": winner.confidence, confidence.BY_PROPERTY: winner.by_property}
        body["choices"] = [body["choices"][winner.sample] | shares]
        return Sample(winner.output, samples[winner.sample].finish_reason)

    def _count_votes(self, samples: tuple[tuple[str, str | None], ...]) -> Winner | None:
        """`samples` has each output and its finish reason. None if all are flagged."""
        answers = {number: self._read(Sample(*sample)) for number, sample in enumerate(samples)}
        whole = {number: answer for number, answer in answers.items() if answer.outcome == WHOLE}
        # Text that was cut off votes only if all of it was, as when max_tokens is set to get one word.
        voters = whole or {number: answer for number, answer in answers.items() if not answer.error}
        if not voters:
            return None
        ballots = {number: self.parts.of(answer.output, answer.typed) for number, answer in voters.items()}
        winner = self._election.winner(ballots, [output for output, _ in samples])
        return winner if self.fields else winner._replace(output=ballots[winner.sample][0])

    def _read_extras(self, reply: Body) -> list[object]:
        found = (
            {name: extra.of(reply, sample) for name, extra in self.extras.items()}
            for sample in reply[self._endpoint.answer_field]
        )
        samples = [self.extra_fields.values(each) for each in found]
        return [list(column) for column in zip(*samples, strict=True)] if self._several else samples[0]

    def _read_all(self, samples: list[Sample]) -> Answer:
        if not self._several:
            return self._read(samples[0])
        answers = [self._read(sample) for sample in samples]
        worst = max(answers, key=lambda answer: (bool(answer.error), answer.outcome != WHOLE))
        return Answer(
            [answer.output for answer in answers],
            [answer.finish_reason for answer in answers],
            worst.error,
            [list(column) for column in zip(*(answer.typed for answer in answers), strict=True)],
            worst.outcome,
        )

    def _read(self, sample: Sample) -> Answer:
        outcome, reason, typed = WHOLE, None, self._untyped
        if self.fields:
            try:
                typed = self.fields.read(sample.output or "")
            except (msgspec.DecodeError, ValueError, RecursionError) as fault:
                outcome, reason = verdicts.INVALID_JSON, str(fault)
        elif self._choices and sample.output not in self._choices:
            outcome, reason = verdicts.INVALID_CHOICE, "The answer is not one of the choices."
        if sample.finish_reason == verdicts.REPETITION:
            outcome, reason = verdicts.REPETITION, verdicts.REPETITION_REASON
        elif sample.finish_reason == "length" and sample.output is None:
            outcome, reason = verdicts.CUT_OFF, verdicts.STILL_THINKING_REASON
        elif sample.finish_reason == "length":
            # A cut-off answer is an error only if it does not fit the schema or the choices.
            outcome, reason = verdicts.CUT_OFF, reason and verdicts.CUT_OFF_REASON
        cell = self._output.cell(sample.output)
        width = self._output.width(cell)
        if self.width not in (None, width):
            raise OddReply(f"The vector has {width} numbers, where the others have {self.width}.")
        return Answer(cell, sample.finish_reason, reason and f"{outcome}: {reason}", typed, outcome)
