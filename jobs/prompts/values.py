"""What a template makes of a cell: its text, its number, and whether it is true."""

import re
from decimal import Decimal
from typing import Any

from headrace.base.errors import BadRow
from headrace.formats.tables import cells
from headrace.formats.tables.columns import ABSENT
from headrace.jobs.prompts.syntax import has_code, quote_column

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_LONGEST_NUMBER = 38  # The digits of minijinja's widest integer.


class Value:
    """A cell or a part of one, which minijinja passes on unopened. `name` is its place in the row, if it has one."""

    __slots__ = ("held", "name")

    def __init__(self, held: Any, name: str | None = None) -> None:
        self.held = held
        self.name = name

    def __bool__(self) -> bool:
        """Every cell of a CSV file is text, so the text of a zero or of false is false too."""
        if isinstance(self.held, str):
            return bool(self.held) and self.as_boolean() is not False and self.as_number() != 0
        return not self.is_null and bool(self.held)

    @property
    def is_null(self) -> bool:
        return is_null(self.held)

    def as_boolean(self) -> bool | None:
        if isinstance(self.held, str) and len(self.held) <= len("false"):
            return {"true": True, "false": False}.get(self.held.lower())
        return self.held if isinstance(self.held, bool) else None

    def as_number(self) -> int | float | None:
        held = self.held
        if isinstance(held, str):
            if len(held) > _LONGEST_NUMBER or not _NUMBER.fullmatch(held := held.strip()):
                return None
            return int(held) if held.lstrip("+-").isdigit() else float(held)
        if isinstance(held, int):
            return int(held)
        return float(held) if isinstance(held, float | Decimal) and not self.is_null else None

    def text(self) -> str:
        """Raises BadRow."""
        if isinstance(self.held, str):
            return self.held
        if self.is_null:
            raise self.null()
        try:
            return cells.as_text(self.held)
        except TypeError:
            raise BadRow(not_text(self.name or ""), code="binary_column", param=self.name) from None

    def null(self) -> BadRow:
        if self.name is None:
            message = 'An expression has no value in this row. To give it a default, add | default("none") to it.'
            return BadRow(message, code="missing_field")
        return no_value(self.name, self.held)

    def is_not(self, wanted: str) -> BadRow:
        """The error for a value of the wrong kind."""
        if self.is_null:
            return self.null()
        subject = f"The field {self.name!r}" if self.name else "A value in the template"
        message = f"{subject} is {self.text()[:60]!r} in this row, which is not {wanted}."
        return BadRow(message, code="template_failed", param=self.name)


def is_null(cell: object) -> bool:
    return cell is ABSENT or cells.is_missing(cell)


def is_blank(cell: object) -> bool:
    return not cell.strip() if isinstance(cell, str) else is_null(cell)


def no_value(name: str, cell: object, *, can_default: bool = True) -> BadRow:
    message = f"The field {name!r} is {'missing' if cell is ABSENT else 'null'} in this row."
    if can_default:
        written = quote_column(name) if has_code(name) or "|" in name else name
        message += f' To give it a default, write {{{{ {written} | default("none") }}}}.'
    return BadRow(message, code="missing_field", param=name)


def not_text(name: str) -> str:
    fault = f"The column {name!r} holds bytes that are not text, such as an image or a sound."
    return f"{fault} A prompt takes only text. Name such a column in images, or in audio."
