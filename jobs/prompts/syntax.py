"""Cuts a template into its text, placeholders and tags."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from headrace.base.errors import BadRequest

# Jinja's tags and their usual misspellings. Those that a template cannot use are refused, and not sent to the model.
_KEYWORDS = (
    "if|elif|else|elseif|elsif|for|break|continue|set|raw|include|import|from|extends|block|macro|call|filter|with|do"
    "|autoescape|end(?:if|for|set|raw|block|macro|call|filter|with|autoescape)?"
)
_STRING = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""

PLACEHOLDER = r"\{\{(?!\{)(?P<placeholder>[^{}]*+)\}\}"
TAG_OPENING = rf"\{{%(?=[-+]?\s*+(?:{_KEYWORDS})\b)"
# Braces may be quoted after a filter's or an opening parenthesis. Any others make the whole of it text, such as JSON.
_UP_TO_PARENTHESIS = r"""(?:\s*+|[^{}"'\\|]++\|\s*+\w++)\("""
_WITH_BRACES = rf"""\{{\{{(?P<expression>{_UP_TO_PARENTHESIS}(?:[^{{}}"'\\]|{_STRING})*+)\}}\}}"""

_TOKEN = re.compile(rf"\\(?P<text>\{{\{{|{TAG_OPENING})|{PLACEHOLDER}|{_WITH_BRACES}|(?P<tag>{TAG_OPENING})", re.DOTALL)
_REST_OF_TAG = re.compile(rf"""((?:[^%"']|%(?!\}})|{_STRING})*+)%\}}""", re.DOTALL)
_END_OF_RAW = re.compile(r"\{%([-+]?\s*+endraw\s*+[-+]?)%\}")
_QUOTED_COLUMN = re.compile(r'column\((".*")\)', re.DOTALL)
# What an expression has and a column's name seldom does: quotes, `~`, an index, a condition, or an opening bracket.
_CODE = re.compile(r"""["~]|(?<!\w)'|\w\[|\sif\s|^[(\[]|^range\(""")
_FILTER = re.compile(r"\|\s*+[a-z]")

ESCAPE_HINT = "If it is meant as text, put a backslash before it."


class Piece(NamedTuple):
    """`text` lacks the braces around it. `start` and `end` are its place in the template, with them."""

    kind: Literal["text", "placeholder", "expression", "tag"]
    text: str
    start: int
    end: int


class Source(NamedTuple):
    """A template as it was written, and the option that holds it."""

    text: str
    param: str

    def place(self, piece: Piece) -> str:
        line = self.text.count("\n", 0, piece.start) + 1
        column = piece.start - self.text.rfind("\n", 0, piece.start)
        return f"{self.text[piece.start : piece.end]:.80} at line {line}, character {column}"

    def fault(self, piece: Piece, cause: str) -> BadRequest:
        message = f"The {self.param} has a mistake in {self.place(piece)}. {cause}"
        return BadRequest(message, code="invalid_template", param=self.param)

    def plain(self) -> tuple[list[str], list[str]] | None:
        """The literals and names of a template that is surely nothing else. This is far quicker than `pieces`."""
        literals, placeholders, texts = [], [], []
        at = 0
        for token in _TOKEN.finditer(self.text):
            texts.append(self.text[at : token.start()])
            at = token.end()
            if token.lastgroup == "text":
                texts.append(token["text"])
            elif token.lastgroup == "placeholder":
                placeholders.append(token["placeholder"].strip())
                literals.append("".join(texts))
                texts = []
            else:
                return None
        literals.append("".join([*texts, self.text[at:]]))
        names = {each: quoted_column(each) or each for each in set(placeholders)}
        if "" in names or any(map(may_compute, names)):
            return None
        return literals, [names[each] for each in placeholders]

    def pieces(self) -> Iterator[Piece]:
        """Raises BadRequest."""
        at = 0
        while token := _TOKEN.search(self.text, at):
            yield Piece("text", self.text[at : token.start()], at, token.start())
            piece = self._piece(token)
            if piece.kind == "tag" and piece.text.strip("-+").strip() == "raw":
                opening, piece = piece, self._end_of_raw(piece)
                yield opening
                yield Piece("text", self.text[opening.end : piece.start], opening.end, piece.start)
            yield piece
            at = piece.end
        yield Piece("text", self.text[at:], at, len(self.text))

    def _piece(self, token: re.Match[str]) -> Piece:
        start, end = token.span()
        if token["text"]:
            return Piece("text", token["text"], start, end)
        if token["expression"]:
            return Piece("expression", token["expression"].strip(), start, end)
        if token["tag"]:
            if rest := _REST_OF_TAG.match(self.text, end):
                return Piece("tag", rest[1], start, rest.end())
            opening = Piece("tag", "", start, end + len(self.text[end : end + 40].partition("\n")[0]))
            raise self.fault(opening, f"The tag has no closing %}}, or a quote in it is not closed. {ESCAPE_HINT}")
        if not token["placeholder"].strip():
            raise BadRequest(f"The {self.param} has an empty placeholder at character {start + 1}.", param=self.param)
        return Piece("placeholder", token["placeholder"].strip(), start, end)

    def _end_of_raw(self, opening: Piece) -> Piece:
        closing = _END_OF_RAW.search(self.text, opening.end)
        if not closing:
            raise self.fault(opening, "It has no {% endraw %}.")
        return Piece("tag", closing[1], *closing.span())


def has_code(text: str) -> bool:
    return bool(_CODE.search(text))


def may_compute(placeholder: str) -> bool:
    """Whether a placeholder may be an expression. If not, it is a column's name, whatever Jinja would make of it."""
    return quoted_column(placeholder) is None and (has_code(placeholder) or bool(_FILTER.search(placeholder)))


def quoted_column(placeholder: str) -> str | None:
    """The name in `column("name")`, if that is the whole placeholder."""
    if found := _QUOTED_COLUMN.fullmatch(placeholder):
        with suppress(ValueError):
            return str(json.loads(found[1]))
    return None


def quote_column(name: str) -> str:
    return f"column({json.dumps(name, ensure_ascii=False)})"
