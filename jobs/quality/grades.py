"""Counts a job's graded answers. The counts are stored, and `scores.py` makes the figures from them."""

from bisect import bisect_right
from collections import Counter

import msgspec

from headrace.jobs.outcomes.verdicts import Grade
from headrace.jobs.quality.parts import Part, Parts

THRESHOLDS = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
# Enough for the whole matrix of 20 labels.
_KEPT_CONFUSIONS = 400
# Thousands of labels could make a pair for every row. Past this many, the rarest are counted only by label.
_MOST_PAIRS = 100_000


class LabelCounts(msgspec.Struct, array_like=True):
    """True positives, false negatives and false positives."""

    label: str
    right: int
    missed: int
    wrongly_given: int


class PartCounts(msgspec.Struct):
    name: str | None
    rows: int
    right: int
    labels: list[LabelCounts]
    # The gold, the answer and the rows, commonest first.
    confusions: list[tuple[str, str, int]]


class GradeCounts(msgspec.Struct):
    rows: int
    right: int
    # The wrong rows that failed or were flagged.
    unanswered: int
    parts: list[PartCounts]
    # For each threshold: its confidence, the rows that have at least that, and the right ones among them.
    kept: list[tuple[float, int, int]]


class _CountedPart(msgspec.Struct):
    rows: int
    right: int
    pairs: dict[tuple[str | None, str | None], int]


class CountedGrades(msgspec.Struct):
    """All that a `Grades` has counted, for another to add to its own."""

    rows: dict[tuple[int, bool], int]
    unanswered: int
    parts: list[_CountedPart]


class Grades:
    def __init__(self, parts: Parts, scored: list[int]) -> None:
        self._parts = [(position, _PartGrades(parts[position])) for position in scored]
        # Rows by the number of thresholds that their confidence reaches, and by whether they are right.
        self._rows: Counter[tuple[int, bool]] = Counter()
        self._unanswered = 0

    def add(self, grade: Grade, confidence: float | None) -> None:
        gold, answer = grade.gold, grade.answer
        self._rows[0 if confidence is None else bisect_right(THRESHOLDS, confidence), grade.is_correct] += 1
        if answer is None:
            self._unanswered += 1
        for position, part in self._parts:
            wanted = gold[position]
            if wanted is not None:
                part.add(wanted, answer[position] if answer else None)

    def counted(self) -> CountedGrades:
        return CountedGrades(dict(self._rows), self._unanswered, [part.counted() for _, part in self._parts])

    def add_counted(self, counted: CountedGrades) -> None:
        self._rows.update(counted.rows)
        self._unanswered += counted.unanswered
        for (_, part), more in zip(self._parts, counted.parts, strict=True):
            part.add_counted(more)

    def counts(self) -> GradeCounts:
        kept = [(threshold, *self._reaching(number)) for number, threshold in enumerate(THRESHOLDS, 1)]
        rows, right = self._reaching(0)
        parts = [part.counts() for _, part in self._parts]
        return GradeCounts(rows, right, self._unanswered, parts, [each for each in kept if each[1]])

    def _reaching(self, thresholds: int) -> tuple[int, int]:
        found = [(rows, is_right) for (reached, is_right), rows in self._rows.items() if reached >= thresholds]
        return sum(rows for rows, _ in found), sum(rows for rows, is_right in found if is_right)


class _PartGrades:
    def __init__(self, part: Part) -> None:
        self._name = part.name
        self._has_labels = part.labels is not None
        self._rows = self._right = 0
        # Rows by gold and answer. None is no answer, or either side of a pair that was too rare to keep.
        self._pairs: Counter[tuple[str | None, str | None]] = Counter()

    def add(self, gold: str, answer: str | None) -> None:
        self._rows += 1
        self._right += gold == answer
        if self._has_labels:
            self._pairs[gold, answer] += 1
            if len(self._pairs) > _MOST_PAIRS:
                self._forget_rare_pairs()

    def counted(self) -> _CountedPart:
        return _CountedPart(self._rows, self._right, dict(self._pairs))

    def add_counted(self, counted: _CountedPart) -> None:
        self._rows += counted.rows
        self._right += counted.right
        self._pairs.update(counted.pairs)
        if len(self._pairs) > _MOST_PAIRS:
            self._forget_rare_pairs()

    def _confusions(self) -> list[tuple[str, str, int]]:
        pairs = self._pairs.items()
        found = [(gold, answer, rows) for (gold, answer), rows in pairs if gold and answer and gold != answer]
        return sorted(found, key=lambda each: (-each[2], each))

    def _forget_rare_pairs(self) -> None:
        for gold, answer, rows in self._confusions()[_MOST_PAIRS // 4 :]:
            del self._pairs[gold, answer]
            self._pairs[gold, None] += rows
            self._pairs[None, answer] += rows

    def counts(self) -> PartCounts:
        named = {label for pair in self._pairs for label in pair if label is not None}
        labels = {label: LabelCounts(label, 0, 0, 0) for label in sorted(named)}
        for (gold, answer), rows in self._pairs.items():
            if gold is not None and gold == answer:
                labels[gold].right += rows
                continue
            if gold is not None:
                labels[gold].missed += rows
            if answer is not None:
                labels[answer].wrongly_given += rows
        confusions = self._confusions()[:_KEPT_CONFUSIONS]
        return PartCounts(self._name, self._rows, self._right, list(labels.values()), confusions)
