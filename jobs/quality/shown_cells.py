"""A row's cells as short text, for a person who compares its answers."""

from collections.abc import Iterable
from contextlib import suppress

from headrace.base.errors import BadRow
from headrace.formats.tables import cells
from headrace.formats.tables.columns import ABSENT, Columns, lookup
from headrace.jobs.endpoints import media
from headrace.jobs.options import JobOptions
from headrace.jobs.prompts.media_cells import urls_in
from headrace.jobs.prompts.values import is_null

MOST_CHARACTERS = 4000


def shown_cells(row: dict[str, object], options: JobOptions, names: Iterable[str]) -> dict[str, str]:
    """The cells that `names` use, under the table's own spelling. A cell that the row lacks is left out."""
    columns, shown = Columns(row), {}
    for name in names:
        with suppress(BadRow):  # The name is ambiguous.
            place, cell = columns.locate(name), lookup(row, name, {})
            if place and cell is not ABSENT:
                column, path = place
                shown[".".join([column, *path])] = _cut(_text(cell, name, options))
    return shown


def _text(cell: object, name: str, options: JobOptions) -> str:
    if is_null(cell):
        return ""
    if name in (options.audio, *(options.images or ())):
        with suppress(BadRow):
            return ", ".join(map(media.brief, urls_in(cell, name)))
    cell = _with_sizes(cell)
    media.abridge(cell)
    return cells.as_text(cell)


def _with_sizes(value: object) -> object:
    """A copy that has its size in place of each `Binary`."""
    if isinstance(value, list):
        return list(map(_with_sizes, value))
    if isinstance(value, dict):
        return {key: _with_sizes(item) for key, item in value.items()}
    return f"({len(value.data):,} bytes)" if isinstance(value, cells.Binary) else value


def _cut(text: str) -> str:
    return text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}…"
