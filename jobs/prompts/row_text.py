"""Turns one row's cells into the text of its messages, within the limit on their size."""

from collections.abc import Callable

from headrace.base.errors import BadRow
from headrace.formats.tables import cells
from headrace.formats.tables.columns import Columns, lookup, loosely
from headrace.formats.text import utf8_size
from headrace.jobs.prompts.template import Template
from headrace.jobs.prompts.values import is_null, no_value, not_text

# One row of a table, by column.
Cells = dict[str, object]


class RowText:
    """`cut` shortens the column whose loose name is `cut_column`. `size` starts as the plain templates' own text."""

    __slots__ = ("_cut", "_cut_column", "_indexes", "_max_bytes", "_row", "size", "truncated")

    def __init__(
        self,
        row: Cells,
        indexes: dict[int, Columns],
        cut_column: str | None,
        cut: Callable[[str], str],
        size: int,
        max_bytes: int,
    ) -> None:
        self._row = row
        self._indexes = indexes
        self._cut_column = cut_column
        self._cut = cut
        self._max_bytes = max_bytes
        self.size = size
        self.truncated = False

    def of(self, template: Template) -> str:
        """Raises BadRow."""
        if not template.program:
            return template.render(self._text)
        text = template.program.render(self._cell, self._max_bytes - self.size)
        if text is None:
            raise self._too_long()
        self.count(text)
        return text

    def count(self, text: str) -> None:
        self.size += utf8_size(text)
        if self.size > self._max_bytes:
            raise self._too_long()

    def _text(self, name: str) -> str:
        text = cell_text(self._row, name, self._indexes)
        if self._cut_column and loosely(name) == self._cut_column:
            text = self._shortened(text)
        # Cells are counted before they are joined, so a prompt that is too long is never built.
        self.size += utf8_size(text)
        if self.size > self._max_bytes:
            raise self._too_long()
        return text

    def _cell(self, name: str) -> object:
        """A cell keeps its type, unless it is cut."""
        cell = lookup(self._row, name, self._indexes)
        if self._cut_column and loosely(name) == self._cut_column and not is_null(cell):
            whole = cell_text(self._row, name, self._indexes)
            kept = self._shortened(whole)
            return kept if len(kept) < len(whole) else cell
        return cell

    def _shortened(self, whole: str) -> str:
        kept = self._cut(whole)
        self.truncated |= len(kept) < len(whole)
        return kept

    def _too_long(self) -> BadRow:
        message = f"This row's prompt is longer than {self._max_bytes:,} bytes, the limit (max_line_bytes)."
        return BadRow(message, code="prompt_too_long", param="prompt")


def cell_text(row: Cells, name: str, indexes: dict[int, Columns], can_default: bool = True) -> str:
    """Raises BadRow."""
    cell = lookup(row, name, indexes)
    if isinstance(cell, str):
        return cell
    if is_null(cell):
        raise no_value(name, cell, can_default=can_default)
    if cells.has_binary(cell):
        raise BadRow(not_text(name), code="binary_column", param=name)
    return cells.as_text(cell)
