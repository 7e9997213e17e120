"""Finds the column, or the path into a cell, that a name means."""

import re
from collections.abc import Collection, Iterable
from itertools import chain, count
from typing import Any

from headrace.base.errors import BadRequest, BadRow

_POSITION = re.compile(r"\d{1,18}")
_ARITHMETIC = re.compile(r"\w (?:[-+*/]|or) \w")

ABSENT = object()


def loosely(name: str) -> str:
    return name.strip().casefold()


def free_name(wanted: str, taken: Iterable[str]) -> str:
    """A name for a new column. Many readers of tables ignore letter case."""
    used = {name.casefold() for name in taken}
    return next(name for name in chain([wanted], (f"{wanted}_{n}" for n in count(1))) if name not in used)


class Columns:
    """An index of column names, which finds a name as quickly among many as among few."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = dict.fromkeys(names)
        self._loose: dict[str, list[str]] = {}
        for name in self._exact:
            self._loose.setdefault(loosely(name), []).append(name)
        # How many steps of a path a name can cover, since a name may hold dots itself.
        self._lengths = sorted({name.count(".") + 1 for name in self._exact}, reverse=True)

    def locate(self, name: str) -> tuple[str, list[str]] | None:
        """The column that a placeholder means, and the path into it. An exact name wins over a loose one.

        Raises BadRow if the placeholder could mean several columns.
        """
        steps = name.split(".")
        heads = [(".".join(steps[:length]), length) for length in self._lengths if length <= len(steps)]
        for head, length in heads:
            if head in self._exact:
                return head, steps[length:]
        for head, length in heads:
            found = self._loose.get(loosely(head), [])
            if len(found) > 1:
                message = f"{{{{ {name:.200} }}}} could mean any of {found!s:.400}. Write the column's exact name."
                raise BadRow(message, code="ambiguous_column", param="prompt")
            if found:
                return found[0], steps[length:]
        return None


def lookup(row: dict[str, Any], name: str, indexes: dict[int, Columns]) -> Any:
    """A placeholder's value in a row, or ABSENT. `indexes` caches each object's keys, and starts empty for a row."""
    if name in row:
        return row[name]
    if id(row) not in indexes:
        indexes[id(row)] = Columns(row)
    place = indexes[id(row)].locate(name)
    if place is None:
        return ABSENT
    column, path = place
    value = row[column]
    while path and isinstance(value, list) and _POSITION.fullmatch(path[0]) and int(path[0]) < len(value):
        value, path = value[int(path[0])], path[1:]
    if not path:
        return value
    return lookup(value, ".".join(path), indexes) if isinstance(value, dict) else ABSENT


def check_columns(names: Iterable[str], columns: Collection[str], unlisted: Iterable[str] = (), hint: str = "") -> None:
    """Refuse a name that means none of the columns."""
    index = Columns([*columns, *unlisted])
    for name in names:
        if index.locate(name) is None:
            raise unknown_column(name, columns, hint)


def unknown_column(name: str, columns: Iterable[str], hint: str = "") -> BadRequest:
    names = [repr(column[:80]) for column in columns]
    listed = ", ".join(names[:100]) + (", …" if len(names) > 100 else "")
    if _ARITHMETIC.search(name):
        hint = f" To compute it, put it in parentheses: {{{{ ({name:.200}) }}}}.{hint}"
    message = f"The table has no column or field {name!r}. Its columns are: {listed}.{hint}"
    return BadRequest(message, code="unknown_column", param="prompt")
