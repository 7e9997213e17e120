"""Reads a row's right answer from its cells."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache

import pyarrow as pa

from headrace.base.errors import BadRow
from headrace.formats import jsontext
from headrace.formats.tables import cells
from headrace.formats.tables.class_labels import Labels, class_labels
from headrace.formats.tables.columns import Columns, lookup
from headrace.formats.tables.table import Table
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes.schema_columns import fitted, unpacked
from headrace.jobs.prompts.values import Value, is_null
from headrace.jobs.quality.parts import Part, Parts
from headrace.jobs.quality.spellings import Spellings, folded, plain_text

# What R, NumPy, SQL and Excel write in a text file for a missing value.
_MISSING = ("NA", "NaN", "nan", "NULL", "#N/A")
_NULL = plain_text(None)


class NotAnAnswer(Exception):
    """A gold cell holds what the model could never answer. `wanted` says what the cell should be."""

    def __init__(self, cell: object, wanted: str) -> None:
        self.shown = "bytes" if cells.has_binary(cell) else repr(cells.as_text(cell)[:60])
        self.wanted = wanted


class GoldCells:
    def __init__(self, options: JobOptions, table: Table, model_labels: Sequence[str] = ()) -> None:
        self._parts = Parts(options, model_labels)
        self._whole = options.gold if isinstance(options.gold, str) else None
        by_part = options.gold if isinstance(options.gold, dict) else {}
        self._columns = [self._whole or by_part.get(part.name or "") for part in self._parts]
        self._readers = [
            _PartReader(part, _class_names(table, column), model_labels)
            for part, column in zip(self._parts, self._columns, strict=True)
        ]
        self._is_object = bool(self._whole) and self._parts[0].name is not None

    def read(self, row: dict[str, object]) -> tuple[str | None, ...]:
        """The gold for each part of an answer, or None where there is none. Raises NotAnAnswer."""
        try:
            if self._whole is None:
                pairs = zip(self._readers, self._columns, strict=True)
                return tuple(reader.read(lookup(row, column, {})) if column else None for reader, column in pairs)
            cell = lookup(row, self._whole, {})
        except BadRow as error:
            raise NotAnAnswer(error.message, "in one field") from None
        return self._of_object(cell) if self._is_object else (self._readers[0].read(cell),)

    def _of_object(self, cell: object) -> tuple[str | None, ...]:
        """One column has the whole object, or the bare value of a schema's only property."""
        whole = _parsed(cell)
        if isinstance(whole, dict) and any(part.name in whole for part in self._parts):
            pairs = zip(self._readers, self._parts, strict=True)
            return tuple(reader.stated(whole[part.name]) if part.name in whole else None for reader, part in pairs)
        if len(self._parts) == 1:
            return (self._readers[0].read(cell),)
        if _is_blank(cell) or cell in _MISSING:
            return (None,) * len(self._parts)
        raise NotAnAnswer(cell, "a JSON object of the schema's properties. To score one, give gold as PROPERTY=COLUMN")


class _PartReader:
    def __init__(self, part: Part, class_names: Sequence[str], model_labels: Sequence[str]) -> None:
        self._part = part
        self._label = _label_finder(part.labels or [], class_names, model_labels)
        self._is_text = pa.types.is_string(part.kind)
        self._is_number = pa.types.is_integer(part.kind) or pa.types.is_floating(part.kind)

    def read(self, cell: object) -> str | None:
        if not isinstance(cell, str) and cells.has_binary(cell):
            raise NotAnAnswer(cell, "text")
        if _is_blank(cell):
            return None
        try:
            return self._read(cell)
        except NotAnAnswer:
            if cell in _MISSING:
                return None
            raise

    def stated(self, value: object) -> str | None:
        """In an object that is the whole answer, a null is the right answer wherever the model may give one."""
        if value is None and _NULL in (self._part.labels or [_NULL]):
            return _NULL
        return self.read(value)

    def _read(self, cell: object) -> str:
        labels = self._part.labels
        if labels is None and not self._is_text:
            return self._typed(cell)
        text = cell if labels and isinstance(cell, str) else plain_text(cell)
        if not labels:
            return cells.encodable(text if labels is None else folded(text))
        label = self._label(text)
        if label is None:
            listed = ", ".join(repr(each[:40]) for each in labels[:10])
            raise NotAnAnswer(cell, f"one of the labels: {listed}{', …' if len(labels) > 10 else ''}")
        return label

    def _typed(self, cell: object) -> str:
        kind = self._part.kind
        number = Value(cell).as_number() if self._is_number else None
        with suppress(ValueError, RecursionError):
            return plain_text(unpacked(fitted(_parsed(cell) if number is None else number, kind, ""), kind))
        if self._is_number:
            raise NotAnAnswer(cell, "a whole number" if pa.types.is_integer(kind) else "a number")
        raise NotAnAnswer(cell, "JSON that fits the schema")


def _label_finder(
    labels: list[str], class_names: Sequence[str], model_labels: Sequence[str]
) -> Callable[[str], str | None]:
    """A classifier's label may go by its number. So may a class label, whose cell arrives as one of `class_names`."""
    find = Spellings(labels, {str(number): label for number, label in enumerate(model_labels)}).label
    are_labels = [find(name) is not None for name in class_names]
    numbers = list(map(str, range(len(class_names))))
    if not all(are_labels) and set(numbers) <= set(labels):
        return dict(zip(class_names, numbers, strict=True)).get
    # A name that is one of the model's labels shows that names count, and the two may be in different orders.
    if not any(are_labels) and 0 < len(class_names) == len(model_labels):
        return dict(zip(class_names, model_labels, strict=True)).get
    return lru_cache(4096)(find)


def _is_blank(cell: object) -> bool:
    return not cell.strip() if isinstance(cell, str) else is_null(cell)


def _parsed(cell: object) -> object:
    """A cell of text may hold JSON."""
    if isinstance(cell, str):
        with suppress(ValueError):
            return jsontext.parse(cell.encode("utf-8", "backslashreplace"))
    return cell


def _class_names(table: Table, name: str | None) -> list[str]:
    found: Labels | None = class_labels(table.schema)
    place = Columns(table.schema.names).locate(name) if name and found else None
    if place is None:
        return []
    column, path = place
    for step in [column, *path]:
        found = found.get(step) if isinstance(found, dict) else None
    return found if isinstance(found, list) else []
