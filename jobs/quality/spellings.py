"""Finds the label that a cell means, as people type it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from headrace.base.errors import BadRow
from headrace.formats.tables import cells
from headrace.formats.tables.columns import lookup, loosely
from headrace.jobs.prompts.values import Value, is_null

_GAPS = re.compile(r"[\s_]+")
_BOOLEANS = (("true", "false"), ("yes", "no"), ("1", "0"))


def plain_text(value: object) -> str:
    """One spelling for equal values: text is trimmed, `1.0` is `1`, and an object's keys are sorted."""
    return value.strip() if isinstance(value, str) else cells.as_text(_plain(value))


def cell_text(row: dict[str, object], name: str) -> str:
    """The plain text of any cell, by which two rows can be told apart. A cell that is missing or ambiguous is empty."""
    try:
        cell = lookup(row, name, {})
    except BadRow:
        return ""
    return "" if is_null(cell) else plain_text(cells.with_bytes_as_text(cell))


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {key: _plain(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, str):
        return value.strip()
    number = None if isinstance(value, bool) else Value(value).as_number()
    if number is None:
        return value
    return int(number) if isinstance(number, float) and number.is_integer() else number


def folded(text: str) -> str:
    """What all the spellings of a label share, whatever their case, their spaces or their way to write a number."""
    text = unicodedata.normalize("NFKC", text)
    number = Value(text).as_number()
    if number is not None:
        return plain_text(number)
    return _GAPS.sub(" ", loosely(text))


class Spellings:
    """An exact spelling wins. A spelling that could mean several labels means none."""

    def __init__(self, labels: Sequence[str], aliases: Mapping[str, str] | None = None) -> None:
        """`aliases` maps other names to a spelling of a label, such as a class's name to its number."""
        keys: list[Callable[[str], str]] = [str, str.strip, loosely, folded]
        self._indexes = [(key, _index(labels, key)) for key in keys]
        self._aliases = {folded(alias): text for alias, text in (_booleans(labels) | dict(aliases or {})).items()}

    def label(self, text: str) -> str | None:
        found = self._named(text)
        if found is None and (other := self._aliases.get(folded(text))) is not None:
            return self._named(other)
        return found

    def _named(self, text: str) -> str | None:
        return next((index[key(text)] for key, index in self._indexes if key(text) in index), None)


def _index(labels: Sequence[str], key: Callable[[str], str]) -> dict[str, str]:
    uses = Counter(map(key, labels))
    return {key(label): label for label in labels if uses[key(label)] == 1}


def _booleans(labels: Sequence[str]) -> dict[str, str]:
    """If the labels are a yes and a no, every other way to say those."""
    own = set(map(folded, labels)) - {"null"}
    pair = next((pair for pair in _BOOLEANS if own == set(pair)), None)
    return {alias: text for other in _BOOLEANS for alias, text in zip(other, pair, strict=True)} if pair else {}
