"""The template language: `{{ name }}`, and nothing else."""

import re
from collections.abc import Callable

from headrace.base.errors import BadRequest

_TOKEN = re.compile(r"\\\{\{|\{\{(?!\{)([^{}]*)\}\}")


class Template:
    """`literals` has one more item than `names`, and the two alternate."""

    def __init__(self, text: str, param: str) -> None:
        self.literals: list[str] = []
        self.names: list[str] = []
        pieces: list[str] = []
        at = 0
        for token in _TOKEN.finditer(text):
            pieces.append(text[at : token.start()])
            at = token.end()
            if token[1] is None:
                pieces.append("{{")
            elif token[1].strip():
                self.names.append(token[1].strip())
                self.literals.append("".join(pieces))
                pieces = []
            else:
                raise BadRequest(f"The {param} has an empty placeholder at character {token.start() + 1}.", param=param)
        self.literals.append("".join([*pieces, text[at:]]))
        self._is_one_cell = self.literals == ["", ""]

    def render(self, text_of: Callable[[str], str]) -> str:
        if self._is_one_cell:
            return text_of(self.names[0])  # Joining would copy the cell, which may be long.
        parts = [self.literals[0]]
        for name, literal in zip(self.names, self.literals[1:], strict=True):
            parts += (text_of(name), literal)
        return "".join(parts)
