"""The columns that a job adds to a table, and each row's values for them."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import msgspec
import pyarrow as pa

from headrace.formats.tables.cells import encodable
from headrace.jobs.endpoints.endpoint import Body, OddReply, Sample
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes import verdicts
from headrace.jobs.outcomes.counts import AnswerCounts
from headrace.jobs.outcomes.provenance import Provenance
from headrace.jobs.outcomes.schema_columns import Fields
from headrace.jobs.outcomes.verdicts import WHOLE, Verdict
from headrace.jobs.prompts.fitting import how_to_cut
from headrace.jobs.records import Reply, Result
from headrace.jobs.tables.advice import LabelCounts

# A table's row is identified by its number, so its id is free to say whether its prompt was truncated.
TRUNCATED = b"t"


class _Answer(msgspec.Struct, gc=False):
    """One row's cells. With several samples, each cell but `error` is a list."""

    output: Any
    finish_reason: object
    error: str | None
    # A value for each column of the job's schema.
    typed: Sequence[object]
    outcome: str
    # A value for each optional column.
    extras: Sequence[Any] = ()


class Answers:
    """`names` maps what each added column means to its name, which has a suffix if the input has that name."""

    def __init__(
        self,
        options: JobOptions,
        taken: Iterable[str],
        width: int | None = None,
        provenance: Provenance | None = None,
        extras: Collection[str] = (),
        named: Mapping[str, str] | None = None,
    ) -> None:
        """`taken` names the input's columns, `width` is a vector's length, and `extras` names the optional columns.

        `named` has the names that the job has already given its columns, which it keeps.
        """
        self.output = options.endpoint.column
        # The rows so far that were answered, but not as the job asked.
        self.flagged = 0
        self.labels = LabelCounts(options)
        self.answer_counts = AnswerCounts()
        self._endpoint = options.endpoint
        self._how_to_cut = how_to_cut(options)
        self._width = width
        self._provenance = provenance
        self._several = options.samples > 1
        self._truncates = options.truncate is not None or "truncated" in extras
        self._extras = {name: extra for name, extra in options.possible_extras().items() if name in extras}
        self._extra_fields = Fields({"properties": {name: extra.schema for name, extra in self._extras.items()}})
        self._choices = set(options.choices or ())
        self._gives_labels = bool(options.choices) or options.endpoint.gives_labels
        self._is_counted = self._gives_labels or bool(options.scored)
        self._fields = None if options.schema is None else Fields(options.schema)
        typed = self._fields.types if self._fields else {}
        self._untyped: Sequence[object] = [None] * len(typed)
        each = pa.list_ if self._several else lambda kind: kind
        types = {"output": each(self.output.type(width)), "finish_reason": each(pa.string()), "error": pa.string()}
        types |= {f"schema.{name}": each(kind) for name, kind in typed.items()}
        if self._truncates:
            types["truncated"] = pa.bool_()
        types |= dict.fromkeys(provenance.columns if provenance else (), pa.string())
        # The extras are named last, so that a schema's own `reasoning` property keeps its name.
        types |= {name: each(self._extra_fields.types[name]) for name in self._extras}
        self.names = _distinct_names(types, taken, named or self._chosen_name(options))
        self.schema = pa.schema([(self.names[role], kind) for role, kind in types.items()])

    def _chosen_name(self, options: JobOptions) -> dict[str, str]:
        """`output_column` names the answer. With a schema that is not an object, that is the value and not its JSON."""
        role = "schema.value" if self._fields and not self._fields.is_object else "output"
        return {role: options.output_column} if options.output_column else {}

    def verdict(self, reply: Reply) -> Verdict:
        return self._verdict(self._answer(reply))

    def _verdict(self, answer: _Answer) -> Verdict:
        if answer.error or not self._is_counted:
            return Verdict(answer.outcome, answer.error)
        outputs, confidence = [answer.output], self._confidence(answer)
        if self._several:
            outputs = answer.output
            confidence = min((each for each in confidence or () if each is not None), default=None)
        return Verdict(answer.outcome, None, set(outputs) if self._gives_labels else (), confidence)

    def _confidence(self, answer: _Answer) -> Any:
        return dict(zip(self._extras, answer.extras, strict=False)).get("confidence")

    def usual_width(self, replies: list[Reply]) -> int | None:
        answers = [answer for answer in map(self._answer, replies) if answer.error is None]
        widths = Counter(self.output.width(answer.output) for answer in answers)
        return max(widths, key=widths.__getitem__, default=None)

    def values(self, result: Result) -> list[object]:
        """The row's value for each added column. The row is also counted, for the summary and the warnings."""
        answer = self._answer(result.reply)
        # A whole answer with no label or confidence has nothing to count, which is the usual case.
        if self._is_counted or answer.outcome != WHOLE:
            self.answer_counts.add(self._verdict(answer))
        if answer.error and result.reply.ok:
            self.flagged += 1
        if self._choices and not answer.error:
            self.labels.add(answer.output, self._confidence(answer))
        values = [answer.output, answer.finish_reason, answer.error, *answer.typed]
        if self._truncates:
            values.append(result.id == TRUNCATED or result.reply.prompt_cut)
        if self._provenance:
            values += self._provenance.cells(result)
        if self._extras:
            values += answer.extras or [None] * len(self._extras)
        return values

    def _answer(self, reply: Reply) -> _Answer:
        if not reply.ok:
            advice = f" {self._how_to_cut}" if self._how_to_cut and reply.cause == "context_length_exceeded" else ""
            return _Answer(None, None, encodable(reply.error + advice), self._untyped, reply.cause or "error")
        try:
            answer = self._read_all(self._endpoint.read(reply.body))
        except OddReply as error:
            # The `openai` engine fails such a row itself. Earlier releases did not, and another engine may not.
            return _Answer(None, None, error.as_cell, self._untyped, verdicts.ODD_REPLY)
        if self._extras:
            try:
                answer.extras = self._read_extras(msgspec.json.decode(reply.body))
            except (ValueError, LookupError, TypeError, AttributeError) as fault:
                if not answer.error:
                    answer.error = OddReply(f"Part of the reply cannot be read: {fault}.").as_cell
                    answer.outcome = verdicts.ODD_REPLY
        return answer

    def _read_extras(self, reply: Body) -> list[object]:
        found = (
            {name: extra.of(reply, sample) for name, extra in self._extras.items()}
            for sample in reply[self._endpoint.answer_field]
        )
        samples = [self._extra_fields.values(each) for each in found]
        return [list(column) for column in zip(*samples, strict=True)] if self._several else samples[0]

    def _read_all(self, samples: list[Sample]) -> _Answer:
        if not self._several:
            return self._read(samples[0])
        answers = [self._read(sample) for sample in samples]
        worst = max(answers, key=lambda answer: (bool(answer.error), answer.outcome != WHOLE))
        return _Answer(
            [answer.output for answer in answers],
            [answer.finish_reason for answer in answers],
            worst.error,
            [list(column) for column in zip(*(answer.typed for answer in answers), strict=True)],
            worst.outcome,
        )

    def _read(self, sample: Sample) -> _Answer:
        outcome, reason, typed = WHOLE, None, self._untyped
        if self._fields:
            try:
                typed = self._fields.values(msgspec.json.decode(sample.output or ""))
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
        cell = self.output.cell(sample.output)
        width = self.output.width(cell)
        if self._width not in (None, width):
            raise OddReply(f"The vector has {width} numbers, where the others have {self._width}.")
        return _Answer(cell, sample.finish_reason, reason and f"{outcome}: {reason}", typed, outcome)


def _distinct_names(roles: Iterable[str], taken: Iterable[str], fixed: Mapping[str, str]) -> dict[str, str]:
    # Many readers of tables ignore letter case.
    used = {name.casefold() for name in [*taken, *fixed.values()]}
    suffixes: Counter[str] = Counter()
    names = {}
    for role in roles:
        name = base = fixed.get(role) or role.removeprefix("schema.")
        while role not in fixed and name.casefold() in used:
            suffixes[base.casefold()] += 1
            name = f"{base}_{suffixes[base.casefold()]}"
        used.add(name.casefold())
        names[role] = name
    return names
