"""Chooses each round's rows for the model, and at last the rows that the proxy answers. This is slow to import.

Each step reads the vectors once, in flat memory. Its draws follow from the seed, so a step that is repeated after a
crash chooses the same rows.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from headrace.formats.checkpoints import checkpoint
from headrace.jobs.quality.cascade import audit
from headrace.jobs.quality.cascade.audit import Audited
from headrace.jobs.quality.cascade.classifier import Classifier
from headrace.jobs.quality.cascade.report import Audit, Phase
from headrace.jobs.quality.cascade.sizes import LESSONS, Sizes, allowed_disagreements, percent
from headrace.jobs.quality.cascade.vectors import Block, Lowest, Scores, Vectors

# A proxy is no good if it could answer under this share of the rows,
_LEAST_SHARE = 0.05
# or if it is wrong this often, beside always giving the commonest label, on at least so many audited rows.
_MOST_OF_CHANCE = 0.8
_LEAST_EVIDENCE = 5

# The model's label for each row that it has answered, as a place in the job's choices.
Labels = Mapping[int, int]


class Ask(NamedTuple):
    """The model is to answer the rows that have these keys."""

    phase: Phase
    keys: set[int]


class Decision(NamedTuple):
    """The proxy answers the rows that come after `threshold`, unless there is a `reason` why it answers none."""

    reason: str | None
    audit: Audit | None = None
    threshold: tuple[float, int] | None = None


class _Taught(msgspec.Struct, array_like=True, gc=False):
    row: int
    key: int
    vector: bytes


class _Drawn(msgspec.Struct, array_like=True, gc=False):
    row: int
    key: int
    margin: float
    guess: int


class Learner(msgspec.Struct):
    """All that a cascade carries from one round to the next. It is stored."""

    choices: list[str]
    target: float
    seed: int
    rows: int
    lessons: int = 0
    taught: list[_Taught] = []
    classifier: Classifier | None = None
    # The audit, and the number of rows that it was drawn from.
    drawn: list[_Drawn] = []
    population: int = 0

    def asked(self) -> set[int]:
        """The keys that the model has been given so far."""
        return {each.key for each in self.taught} | {each.key for each in self.drawn}

    def asked_rows(self) -> set[int]:
        """The rows whose labels `step` needs."""
        return {each.row for each in self.taught} | {each.row for each in self.drawn}

    def step(self, vectors: Vectors, labels: Labels) -> Ask | Decision:
        """Call this first, and again whenever the model has answered what was asked."""
        if self.drawn:
            return self._decide(labels)
        if self.lessons and not self._fit(labels):
            return Decision("the model gave no label to any of the first rows")
        sizes = Sizes.of(self.rows, len(self.choices), self.target)
        is_audit = self.lessons == LESSONS
        chosen = self._draw_audit(vectors, sizes.audit) if is_audit else self._choose_lesson(vectors, sizes.lesson)
        if self.population <= sizes.audit:
            return Decision("too few rows were left for the proxy, since the others repeat or have no vector")
        rows, keys = chosen.rows.tolist(), chosen.keys.tolist()
        if is_audit:
            margins, guesses = chosen.vectors.T
            self.drawn = list(map(_Drawn, rows, keys, margins.tolist(), guesses.astype(int).tolist()))
            return Ask("auditing", set(keys))
        self.taught += map(_Taught, rows, keys, map(bytes, chosen.vectors))
        self.lessons += 1
        return Ask("learning", set(keys))

    def proxy_answers(self, vectors: Vectors, decision: Decision) -> Iterator[tuple[int, int]]:
        """The number and the label of each row that the proxy answers, in input order."""
        if not (self.classifier and decision.threshold):
            return
        margin, key = decision.threshold
        for block in self._unasked(vectors):
            guesses = self.classifier.guess(block.vectors)
            is_sure = (guesses.margins > margin) | ((guesses.margins == margin) & (block.keys > key))
            yield from zip(block.rows[is_sure].tolist(), guesses.labels[is_sure].tolist(), strict=True)

    def _unasked(self, vectors: Vectors) -> Iterator[Block]:
        asked = np.fromiter(self.asked(), np.int64)
        for block in vectors():
            checkpoint()
            yield block.at(~np.isin(block.keys, asked))

    def _fit(self, labels: Labels) -> bool:
        answered = [each for each in self.taught if each.row in labels]
        if answered:
            vectors = np.stack([np.frombuffer(each.vector, np.float32) for each in answered])
            self.classifier = Classifier.fitted(vectors, np.array([labels[each.row] for each in answered]))
        return bool(answered)

    def _with_lots(self, vectors: Vectors) -> Iterator[tuple[Block, Scores]]:
        """The rows that are left, each with a random number. They are counted meanwhile."""
        # The count of rows is in the seed, so that a retry's audit is not its job's.
        draw = np.random.default_rng([self.seed, self.rows, self.lessons])
        self.population = 0
        for block in self._unasked(vectors):
            self.population += len(block.rows)
            yield block, draw.random(len(block.rows))

    def _choose_lesson(self, vectors: Vectors, size: int) -> Block:
        """The most doubtful rows, or at first random ones."""
        lesson = Lowest(size, is_distinct=True)
        for block, lots in self._with_lots(vectors):
            lesson.add(block, self.classifier.guess(block.vectors).margins if self.classifier else lots)
        return lesson.block

    def _draw_audit(self, vectors: Vectors, size: int) -> Block:
        """Each row has its margin and its guess in place of its vector, which is far larger."""
        assert self.classifier
        sample = Lowest(size, is_distinct=False)
        for block, lots in self._with_lots(vectors):
            labels, margins = self.classifier.guess(block.vectors)
            sample.add(block._replace(vectors=np.column_stack([margins, labels])), lots)
        return sample.block

    def _decide(self, labels: Labels) -> Decision:
        rows = [Audited(each.margin, each.key, each.guess, labels.get(each.row)) for each in self.drawn]
        counts = self._label_counts(labels)
        failing = counts.pop(None, 0)
        if failing > sum(counts.values()):
            return Decision("the model gave no label to most of the rows that it was asked")
        # A row that the model fails has no label, so it earns the proxy no disagreement.
        allowed = allowed_disagreements(self.rows - round(failing), self.target)
        threshold, found = audit.cut(rows, self.population, allowed, self.choices)
        if found.sure_rows * self.population < _LEAST_SHARE * found.rows * self.rows:
            least = f"{_LEAST_SHARE:.0%} of the rows at {percent(self.target)}"
            return Decision(f"the proxy is no good here: the audit lets it answer under {least}", found)
        by_chance = 1 - max(counts.values()) / sum(counts.values())
        # A few rows may flatter the proxy, so its count gets a standard deviation more.
        at_worst = found.disagreements + found.disagreements**0.5
        if found.disagreements >= _LEAST_EVIDENCE and at_worst >= _MOST_OF_CHANCE * by_chance * found.sure_rows:
            wrong = f"{found.disagreements:,} of its {found.sure_rows:,} surest audited rows"
            chance = "which is little better than always giving the commonest label"
            return Decision(f"the proxy is no good here: it disagreed with the model on {wrong}, {chance}", found)
        return Decision(None, found, threshold)

    def _label_counts(self, labels: Labels) -> dict[int | None, float]:
        """About how many of the rows the model would give each label, or none."""
        taught = Counter(labels.get(each.row) for each in self.taught)
        drawn = Counter(labels.get(each.row) for each in self.drawn)
        return {label: taught[label] + drawn[label] * self.population / len(self.drawn) for label in taught | drawn}
