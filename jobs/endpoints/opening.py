"""The words that a label is answered in. A table job gives them in FIELD, and the engine starts the answer with them.

A chat model would rather begin with "The" than with a label, so a bare label is decided by its first letters.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

FIELD = "headrace_opening"


class Opening(NamedTuple):
    before: str
    # These words let the model end a label that is the start of another.
    after: str
    # Each label that the model knows by another spelling, and that spelling.
    respelled: tuple[tuple[str, str], ...] = ()

    def spelled(self, labels: Sequence[str]) -> list[str]:
        spellings = dict(self.respelled)
        return [spellings.get(label, label) for label in labels]

    def answers(self, labels: Sequence[str]) -> list[str]:
        """Each label as the model writes it."""
        return [f"{self.before}{spelling}{self.after}" for spelling in self.spelled(labels)]

    def label_in(self, answer: str) -> str:
        """The label that one of `answers` stands for, or what there is of it."""
        if self.before:
            # A reasoning parser may have dropped the blank lines.
            answer = answer.lstrip("\n").removeprefix(self.before.lstrip("\n"))
        # An answer that reached its cap may have only the start of the closing words.
        endings = (self.after[:size] for size in range(len(self.after), -1, -1))
        spelling = answer.removesuffix(next(filter(answer.endswith, endings)))
        return next((label for label, known_as in self.respelled if known_as == spelling), spelling)

    def rest(self) -> "Opening":
        """What is left to write once `before` is in the prompt."""
        return self._replace(before="")


def opening_of(body: dict[str, Any]) -> Opening | None:
    if FIELD not in body:
        return None
    before, after, respelled = body[FIELD]
    return Opening(before, after, tuple(map(tuple, respelled)))
