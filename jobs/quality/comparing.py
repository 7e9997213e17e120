"""Compares two jobs' answers on the rows that both ran."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import pyarrow as pa

from headrace.base.errors import BadRequest
from headrace.formats.tables.result_column import Column
from headrace.formats.tables.results import ResultTable
from headrace.jobs import row_ids
from headrace.jobs.outcomes.answers import distinct_names
from headrace.jobs.outcomes.joining import AddedRow, joined
from headrace.jobs.outcomes.replies import Answer
from headrace.jobs.outcomes.verdicts import NEVER_RAN, Grade
from headrace.jobs.quality.gold import gold_in_prompt
from headrace.jobs.quality.gold_rows import INPUT_ROW
from headrace.jobs.quality.pairing import Row, Side, differing_in, paired
from headrace.jobs.quality.shown_cells import shown_cells
from headrace.jobs.quality.spellings import folded

# A fixed row is wrong in A and right in B, and a broken row is the reverse.
Change = Literal["fixed", "broken"]
_Parts = tuple[str | None, ...]


@dataclass
class Changes:
    rows: int = 0
    differing: int = 0
    # The rows that have gold, and how many of those are right in A, wrong only in A, and wrong only in B.
    scored: int = 0
    right_in_a: int = 0
    fixed: int = 0
    broken: int = 0


class _Answered(NamedTuple):
    """One job's answer to a row. `parts` and `gold` have only the parts that are compared."""

    row: Row
    answer: Answer
    parts: _Parts | None
    gold: _Parts | None


class _Pair(NamedTuple):
    a: _Answered
    b: _Answered
    # Whether each answer is right, or None if the row is not scored.
    correct: tuple[bool, bool] | None

    @property
    def change(self) -> Change | None:
        if self.correct == (False, True):
            return "fixed"
        return "broken" if self.correct == (True, False) else None


class ShownAnswer(NamedTuple):
    output: object
    error: str | None
    confidence: float | None
    correct: bool | None


class ShownRow(NamedTuple):
    """A row whose answers differ, for a person to read."""

    place: tuple[int, int]
    cells: dict[str, str]
    gold: object
    change: Change | None
    a: ShownAnswer
    b: ShownAnswer


class Comparer:
    def __init__(self, a: Side, b: Side) -> None:
        """Each job must have one text answer a row. Raises BadRequest."""
        self._sides = a, b
        self._positions = _compared_parts(a, b)
        # Two prompts may spell their labels differently, as `Yes` and `yes`.
        self._spell: list[Callable[[str], str]] = []
        for one, other in zip(*self._positions, strict=True):
            labels = [set(part.labels or ()) for part in (a.reader.parts[one], b.reader.parts[other])]
            self._spell.append(str if labels[0] == labels[1] else folded)
        self._have_gold = bool(a.options.gold), bool(b.options.gold)
        self.has_gold = _can_be_graded(a, b) and _can_be_graded(b, a)

    def changes(self) -> Changes:
        found = Changes()
        for pair in self._pairs():
            found.rows += 1
            found.differing += pair.a.parts != pair.b.parts
            if pair.correct:
                found.scored += 1
                found.right_in_a += pair.correct[0]
                found.fixed += pair.change == "fixed"
                found.broken += pair.change == "broken"
        if not found.rows:
            message = "No row was run by both jobs. For two samples, give the same seed."
            raise BadRequest(message, code="no_shared_rows")
        return found

    def differences(self, change: Change | None) -> ResultTable:
        """B's input rows where the answers differ, with both answers."""
        _, side = self._sides
        report = side.job.report
        types = dict.fromkeys(("output_a", "output_b", "error_a", "error_b"), pa.string())
        if self.has_gold:
            types |= dict.fromkeys(("correct_a", "correct_b"), pa.bool_())
        if INPUT_ROW not in report.output_columns:
            types[INPUT_ROW] = pa.int64()
        names = distinct_names(types, report.columns, {})
        schema = pa.schema([(names[role], kind) for role, kind in types.items()])

        def added() -> Iterator[AddedRow]:
            for a, b, correct in self._differing(change):
                correct_a, correct_b = correct or (None, None)
                values = {"output_a": a.answer.output, "error_a": a.answer.error, "correct_a": correct_a}
                values |= {"output_b": b.answer.output, "error_b": b.answer.error, "correct_b": correct_b}
                values[INPUT_ROW], _ = b.row.place
                yield b.row.result.row, [values[role] for role in types], a.row.result.size() + b.row.result.size()

        return joined(side.table(), report.columns, schema, Column(), added())

    def shown(self, change: Change | None, after: tuple[int, int]) -> Iterator[ShownRow]:
        """The rows whose answers differ, from the one after the place `after`."""
        for pair in self._differing(change, after):
            cells: dict[str, str] = {}
            gold, answers = None, []
            for side, (row, answer, *_), correct in zip(
                self._sides, (pair.a, pair.b), pair.correct or (None, None), strict=True
            ):
                cells |= shown_cells(row.cells, side.options, side.prompt_names)
                gold = side.reader.judge(row.result).gold or gold
                answers.append(ShownAnswer(answer.output, answer.error, side.reader.confidence(answer), correct))
            yield ShownRow(pair.b.row.place, cells, gold, pair.change, *answers)

    def _differing(self, change: Change | None, after: tuple[int, int] = (0, 0)) -> Iterator[_Pair]:
        return (pair for pair in self._pairs(after) if pair.a.parts != pair.b.parts and change in (None, pair.change))

    def _pairs(self, after: tuple[int, int] = (0, 0)) -> Iterator[_Pair]:
        for rows in paired(*self._sides):
            if rows[0].place > after and not any(row.result.reply.cause in NEVER_RAN for row in rows):
                a, b = map(self._answered, self._sides, self._positions, rows)
                yield _Pair(a, b, self._correct(a, b))

    def _answered(self, side: Side, positions: list[int], row: Row) -> _Answered:
        answer = side.reader.read(row.result)
        parts, stored = side.reader.parts_of(answer), row_ids.gold_in(row.result.id)
        gold = stored.parts if stored else None
        return _Answered(row, answer, self._spelled(parts, positions), self._spelled(gold, positions))

    def _spelled(self, parts: _Parts | None, positions: list[int]) -> _Parts | None:
        if parts is None:
            return None
        chosen = map(parts.__getitem__, positions)
        return tuple([part and spell(part) for spell, part in zip(self._spell, chosen, strict=True)])

    def _correct(self, a: _Answered, b: _Answered) -> tuple[bool, bool] | None:
        """One gold grades both answers. It has the parts that every job with gold has scored in this row."""
        golds = [answered.gold for answered, grades in zip((a, b), self._have_gold, strict=True) if grades]
        if not (self.has_gold and golds[0] and golds[-1]):
            return None
        gold = golds[0] if golds[0] == golds[-1] else _shared_gold(a.row, golds[0], golds[-1])
        if gold.count(None) == len(gold):
            return None
        return Grade.of(gold, a.parts).is_correct, Grade.of(gold, b.parts).is_correct


def _shared_gold(row: Row, ours: _Parts, theirs: _Parts) -> _Parts:
    """More gold may have been filled in between the jobs."""
    for one, other in zip(ours, theirs, strict=True):
        if one is not None and other is not None and one != other:
            raise differing_in(row, "the gold", one, other)
    return tuple(one if one == other else None for one, other in zip(ours, theirs, strict=True))


def _can_be_graded(side: Side, other: Side) -> bool:
    """A job with no gold is graded by the other's, unless its prompt or its examples may have shown it the answers."""
    if side.options.gold:
        return True
    borrowing = replace(side.options, gold=other.options.gold)
    return bool(borrowing.gold) and not (borrowing.examples or gold_in_prompt(borrowing, side.job.report.columns))


def _compared_parts(a: Side, b: Side) -> tuple[list[int], list[int]]:
    """The positions, in each job's answers, of the parts that both have. With gold, only the scored parts count."""
    ours, theirs = (
        {side.reader.parts[n].name: n for n in side.reader.parts.scored(side.options) or range(len(side.reader.parts))}
        for side in (a, b)
    )
    if len(ours) == len(theirs) == 1 and None in (*ours, *theirs):
        return list(ours.values()), list(theirs.values())
    shared = [name for name in ours if name in theirs]
    if not shared:
        message = "The jobs' answers have no property in common. To compare one, name only that one in gold."
        raise BadRequest(message, code="different_answers")
    return [ours[name] for name in shared], [theirs[name] for name in shared]
