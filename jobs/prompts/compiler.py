"""Checks a template's tags, and writes the template as source for minijinja.

The text between the tags stays in Python. Each piece becomes one line of source, so a line number names the piece.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from headrace.base.errors import BadRow
from headrace.formats.tables.columns import Columns
from headrace.jobs.prompts.expressions import Mistake, Translator
from headrace.jobs.prompts.program import Program
from headrace.jobs.prompts.syntax import ESCAPE_HINT, Piece, Source, may_compute, quoted_column

# Parsing is slow, and the api does it for each request.
_MOST_CODE_CHARACTERS = 20_000
_MOST_PLACEHOLDERS = 5_000
# minijinja's parser recurses for each block, and for each `elif`.
_DEEPEST = 100
_TAG = re.compile(r"[-+]?\s*(\w+)(.*?)[-+]?", re.DOTALL)
_TAGS = "The tags are if, elif, else, endif, for, break, continue, endfor, set, raw and endraw."


@dataclass
class _Block:
    keyword: str
    opening: Piece
    depth: int
    has_else: bool = False


class Compiler:
    """Its public attributes are those of `Template`. Raises BadRequest."""

    def __init__(self, source: Source, columns: Collection[str]) -> None:
        self.names: list[str] = []
        self.expressions: list[str] = []
        self.doubts: dict[str, str] = {}
        self._source = source
        self._columns = Columns(columns)
        self._translator = Translator()
        self._shared: list[list[str]] = [[]]
        self._texts: list[str] = []
        self._lines: list[tuple[str, Piece]] = []
        self._blocks: list[_Block] = []
        self._code_characters = 0
        self._is_plain = True
        self._is_raw = False
        # Text lies between any two other pieces.
        pieces = list(islice(source.pieces(), 2 * _MOST_PLACEHOLDERS + 2))
        if len(pieces) // 2 > _MOST_PLACEHOLDERS:
            cause = f"A template with tags or expressions may have {_MOST_PLACEHOLDERS:,} placeholders and tags."
            raise source.fault(pieces[-1], cause)
        for piece in _trimmed(pieces):
            self._add(piece)
        if self._blocks:
            block = self._blocks[-1]
            raise source.fault(block.opening, f"It has no {{% end{block.keyword} %}}. {ESCAPE_HINT}")
        self._take_names()
        self.literals = ["".join(texts) for texts in self._shared]

    def program(self) -> Program | None:
        """None if every placeholder turned out to be a column's name."""
        if self._is_plain:
            return None
        return Program(self._source, self._lines, self._texts, list(self._translator.cells))

    def _add(self, piece: Piece) -> None:
        try:
            if piece.kind == "text":
                line = self._text(piece.text)
            elif piece.kind == "tag":
                line = self._tag(piece)
            else:
                line = f"do write({self._placeholder(piece)})"
                self._take_names()
        except Mistake as mistake:
            raise self._source.fault(piece, str(mistake)) from None
        if line:
            self._lines.append((line, piece))

    def _take_names(self) -> None:
        self.names += self._translator.uses
        self._shared += ([] for _ in self._translator.uses)
        self._translator.uses.clear()

    def _count(self, piece: Piece) -> None:
        self._code_characters += piece.end - piece.start
        if self._code_characters > _MOST_CODE_CHARACTERS:
            cause = f"A template's tags and expressions may have {_MOST_CODE_CHARACTERS:,} characters in all."
            raise self._source.fault(piece, cause)

    def _text(self, text: str) -> str | None:
        if not text:
            return None
        if not self._blocks:
            self._shared[-1].append(text)
        self._texts.append(text)
        return f"do write_text({len(self._texts) - 1})"

    def _placeholder(self, piece: Piece) -> str:
        text, translator = piece.text, self._translator
        quoted = quoted_column(text)
        if quoted is not None:
            return translator.cell(quoted)
        is_variable = translator.is_variable(text)
        if is_variable or ((may_compute(text) or translator.has_variable(text)) and not self._is_column(text)):
            self._count(piece)
            try:
                expression = translator.placeholder(text)
            except Mistake as mistake:
                if piece.kind == "expression":
                    raise
                self.doubts[text] = f"Nor is it a valid expression. {mistake}"
            else:
                self._is_plain = False
                if not is_variable:
                    self.expressions.append(text)
                return expression
        return translator.cell(text)

    def _is_column(self, text: str) -> bool:
        try:
            place = self._columns.locate(text)
        except BadRow:
            return True  # It matches several columns, which is reported as for any other name.
        return place is not None and not place[1]

    def _tag(self, piece: Piece) -> str | None:
        self._count(piece)
        parts = _TAG.fullmatch(piece.text)
        assert parts
        keyword, rest = parts[1], parts[2].strip()
        if keyword in ("raw", "endraw") and not rest:
            self._raw(keyword)
            return None
        self._is_plain = False
        if keyword == "set":
            # It prints nothing, so the text after it is still shared, and its columns count from the next piece.
            return self._translator.assignment(rest)
        line = self._control(keyword, rest, piece)
        self._take_names()
        return line

    def _raw(self, keyword: str) -> None:
        if keyword == "endraw" and not self._is_raw:
            raise Mistake(f"It belongs to no open {{% raw %}}. {ESCAPE_HINT}")
        self._is_raw = keyword == "raw"

    def _control(self, keyword: str, rest: str, piece: Piece) -> str:
        match keyword:
            case "if":
                self._open(keyword, piece)
                return f"if {self._translator.condition(rest)}"
            case "for":
                self._open(keyword, piece)
                return self._translator.open_loop(rest)
            case "elif":
                self._deepen(self._branching("if"))
                return f"elif {self._translator.condition(rest)}"
            case "else":
                block = self._branching("if", "for")
                block.has_else = True
                if block.keyword == "for":
                    self._translator.close_loop()
            case "endif" | "endfor":
                block = self._innermost(keyword.removeprefix("end"))
                self._blocks.pop()
                if block.keyword == "for" and not block.has_else:
                    self._translator.close_loop()
            case "break" | "continue":
                if not self._translator.is_in_loop:
                    raise Mistake(f"It is outside any loop. {ESCAPE_HINT}")
            case _:
                raise Mistake(f"A template cannot use this tag. {_TAGS} {ESCAPE_HINT}")
        if rest:
            raise Mistake(f"Nothing may follow {keyword} in its tag.")
        return keyword

    def _open(self, keyword: str, piece: Piece) -> None:
        block = _Block(keyword, piece, self._blocks[-1].depth if self._blocks else 0)
        self._deepen(block)
        self._blocks.append(block)

    def _deepen(self, block: _Block) -> None:
        block.depth += 1
        if block.depth > _DEEPEST:
            raise Mistake(f"Blocks may nest {_DEEPEST} deep, and each elif counts as a level.")

    def _branching(self, *keywords: str) -> _Block:
        block = self._innermost(*keywords)
        if block.has_else:
            raise Mistake("It comes after its block's {% else %}.")
        return block

    def _innermost(self, *keywords: str) -> _Block:
        if not self._blocks:
            raise Mistake(f"It belongs to no open {{% {keywords[0]} %}}. {ESCAPE_HINT}")
        block = self._blocks[-1]
        if block.keyword not in keywords:
            raise Mistake(f"First close {self._source.place(block.opening)} with {{% end{block.keyword} %}}.")
        return block


def _trimmed(pieces: list[Piece]) -> list[Piece]:
    """`{%-` takes away the white space before its tag, and `-%}` the white space after. Text lies on both sides."""
    pieces = pieces.copy()
    for at, piece in enumerate(pieces):
        if piece.kind == "tag" and piece.text.startswith("-"):
            pieces[at - 1] = pieces[at - 1]._replace(text=pieces[at - 1].text.rstrip())
        if piece.kind == "tag" and piece.text.endswith("-"):
            pieces[at + 1] = pieces[at + 1]._replace(text=pieces[at + 1].text.lstrip())
    return pieces
