"""The columns that a job adds to a table, and each row's values for them."""

from collections import Counter
from collections.abc import Iterable, Mapping

import msgspec
import pyarrow as pa

from headrace.jobs import row_ids
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes.counts import AnswerCounts, StoredCounts
from headrace.jobs.outcomes.provenance import Provenance
from headrace.jobs.outcomes.replies import ReplyReader
from headrace.jobs.outcomes.verdicts import WHOLE
from headrace.jobs.quality.grades import CountedGrades, Grades
from headrace.jobs.records import Reply, Result
from headrace.jobs.tables.advice import CountedLabels, LabelCounts


class Counted(msgspec.Struct):
    """What an `Answers` has counted, for another to add to its own."""

    flagged: int
    answer_counts: StoredCounts
    labels: CountedLabels
    grades: CountedGrades | None


class Answers:
    """`names` maps what each added column means to its name, which has a suffix if the input has that name."""

    def __init__(
        self,
        reader: ReplyReader,
        taken: Iterable[str],
        provenance: Provenance | None = None,
        named: Mapping[str, str] | None = None,
    ) -> None:
        """`taken` names the input's columns. `named` has the names that the job has already given its own."""
        options = self.options = reader.options
        self.output = options.endpoint.column
        # The rows so far that were answered, but not as the job asked.
        self.flagged = 0
        self.labels = LabelCounts(options)
        self.answer_counts = AnswerCounts()
        self.grades = Grades(reader.parts, reader.parts.scored(options)) if options.gold else None
        self._reader = reader
        self._provenance = provenance
        self._truncates = options.truncate is not None or reader.shows_cuts
        self._has_choices = bool(options.choices)
        self._is_counted = self._has_choices or options.endpoint.gives_labels or bool(options.scored) or options.vote
        typed = reader.fields.types if reader.fields else {}
        each = pa.list_ if options.has_several_answers else lambda kind: kind
        output = each(self.output.type(reader.width))
        types = {"output": output, "finish_reason": each(pa.string()), "error": pa.string()}
        types |= {f"schema.{name}": each(kind) for name, kind in typed.items()}
        if self._truncates:
            types["truncated"] = pa.bool_()
        types |= dict.fromkeys(provenance.columns if provenance else (), pa.string())
        # These are named last, so that a schema's own `reasoning` or `correct` property keeps its name.
        types |= {name: each(reader.extra_fields.types[name]) for name in reader.extras}
        if self.grades:
            types["correct"] = pa.bool_()
        self.names = distinct_names(types, taken, named or self._chosen_name(options))
        self.schema = pa.schema([(self.names[role], kind) for role, kind in types.items()])

    def _chosen_name(self, options: JobOptions) -> dict[str, str]:
        """`output_column` names the answer. With a schema that is not an object, that is the value and not its JSON."""
        fields = self._reader.fields
        role = "schema.value" if fields and not fields.is_object else "output"
        return {role: options.output_column} if options.output_column else {}

    def values(self, result: Result) -> list[object]:
        """The row's value for each added column. The row is also counted, for the summary and the warnings."""
        reader = self._reader
        answer = reader.read(result)
        # A whole answer with no label or confidence has nothing to count, which is the usual case.
        if self._is_counted or answer.outcome != WHOLE:
            self.answer_counts.add(reader.verdict(answer))
        if answer.error and result.reply.ok:
            self.flagged += 1
        confidence = None if answer.error else reader.confidence(answer)
        if self._has_choices and not answer.error:
            self.labels.add(answer.output, confidence)
        values = [answer.output, answer.finish_reason, answer.error, *answer.typed]
        if self._truncates:
            values.append(row_ids.is_truncated(result.id) or result.reply.prompt_cut)
        if self._provenance:
            values += self._provenance.cells(result)
        if reader.extras:
            values += answer.extras or [None] * len(reader.extras)
        if self.grades:
            grade = reader.grade(result, answer)
            if grade:
                self.grades.add(grade, confidence)
            values.append(grade and grade.is_correct)
        return values

    def counted(self) -> Counted:
        grades = self.grades.counted() if self.grades else None
        return Counted(self.flagged, self.answer_counts.stored(), self.labels.counted(), grades)

    def add(self, counted: Counted) -> None:
        self.flagged += counted.flagged
        self.answer_counts.add_stored(counted.answer_counts)
        self.labels.add_counted(counted.labels)
        if self.grades and counted.grades:
            self.grades.add_counted(counted.grades)


def usual_width(options: JobOptions, replies: list[Reply]) -> int | None:
    """The commonest length of the vectors in these replies, or None if the answers are no vectors."""
    reader = ReplyReader(options)
    answers = [reader.read(Result(0, b"", reply)) for reply in replies]
    widths = Counter(options.endpoint.column.width(answer.output) for answer in answers if answer.error is None)
    return max(widths, key=widths.__getitem__, default=None)


def distinct_names(roles: Iterable[str], taken: Iterable[str], fixed: Mapping[str, str]) -> dict[str, str]:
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
