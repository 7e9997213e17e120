"""A prompt's template. One that has only columns' names is filled in here, and any other is compiled."""

import re
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from headrace.base.errors import BadRequest
from headrace.jobs.prompts.syntax import PLACEHOLDER, TAG_OPENING, Source, may_compute, quote_column, quoted_column

if TYPE_CHECKING:
    from headrace.jobs.prompts.program import Program

_PLAIN_TOKEN = re.compile(rf"\\\{{\{{|{PLACEHOLDER}|(?P<opening>\{{(?!{TAG_OPENING})\{{(?!\{{)|{TAG_OPENING})")


class Template:
    """`names` has each use of a column, and `literals` the text around those uses that every row's prompt has.

    `literals` has one more item than `names`, and the two alternate. A placeholder that is spelled as one of
    `columns` means that column, even if it reads as an expression. Raises BadRequest.
    """

    def __init__(self, text: str, param: str, columns: Collection[str] = ()) -> None:
        # None if the template is only text and columns' names.
        self.program: Program | None = None
        # The placeholders that are read as expressions.
        self.expressions: list[str] = []
        # Why each name that looks like an expression is not one.
        self.doubts: dict[str, str] = {}
        source = Source(text, param)
        self.literals, self.names = source.plain() or self._compile(source, columns)
        self._is_one_cell = self.literals == ["", ""]

    def _compile(self, source: Source, columns: Collection[str]) -> tuple[list[str], list[str]]:
        # Workers import this module, and their environment may lack minijinja.
        from headrace.jobs.prompts.compiler import Compiler

        compiler = Compiler(source, columns)
        self.expressions, self.doubts = compiler.expressions, compiler.doubts
        self.program = compiler.program()
        return compiler.literals, compiler.names

    def render(self, text_of: Callable[[str], str]) -> str:
        """Fills in a template that has no `program`."""
        if self._is_one_cell:
            return text_of(self.names[0])  # Joining would copy the cell, which may be long.
        parts = [self.literals[0]]
        for name, literal in zip(self.names, self.literals[1:], strict=True):
            parts += (text_of(name), literal)
        return "".join(parts)


def from_plain(text: str) -> str:
    """A template with the meaning that `text` has when every placeholder is a column's name, and tags are text."""
    return text if _means_the_same(text) else _PLAIN_TOKEN.sub(_escaped, text)


def _means_the_same(text: str) -> bool:
    tokens = list(_PLAIN_TOKEN.finditer(text))
    if any(token["opening"] == "{%" for token in tokens):
        return False
    try:
        template = Template(text, "prompt")
    except BadRequest:
        return False
    names = [token["placeholder"].strip() for token in tokens if token["placeholder"]]
    return not template.program and template.names == names


def _escaped(token: re.Match[str]) -> str:
    if token["opening"]:
        return f"\\{token[0]}"
    name = (token["placeholder"] or "").strip()
    if may_compute(name) or quoted_column(name) is not None:
        return f"{{{{ {quote_column(name)} }}}}"
    return token[0]
