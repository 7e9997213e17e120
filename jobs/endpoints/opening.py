"""The words that a label is answered in. A table job gives them in FIELD, and the engine starts the answer with them.

A chat model would rather begin with "The" than with a label, so a bare label is decided by its first letters.
"""

from typing import Any, NamedTuple

FIELD = "headrace_opening"


class Opening(NamedTuple):
    """`after` lets the model end a label that is the start of another."""

    before: str
    after: str

    def around(self, label: str) -> str:
        return f"{self.before}{label}{self.after}"


def opening_of(body: dict[str, Any]) -> Opening | None:
    return Opening(*body[FIELD]) if FIELD in body else None
