"""Reads a row's right answer from its cells."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache

import pyarrow as pa

from headrace.base.errors import BadRequest, BadRow
from headrace.formats import jsontext
from headrace.formats.tables import cells
from headrace.formats.tables.class_labels import Labels, class_labels
from headrace.formats.tables.columns import Columns, lookup
from headrace.formats.tables.table import Table
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes.schema_columns import fitted, unpacked
from headrace.jobs.prompts.values import Value, is_blank
from headrace.jobs.quality.parts import Part, Parts
from headrace.jobs.quality.spellings import Spellings, folded, plain_text

# What R, NumPy, SQL and Excel write in a text file for a missing value.
MISSING = ("NA", "NaN", "nan", "NULL", "#N/A")
_NULL = plain_text(None)
_SHOWN_FAULTS = 5
_MOST_KNOWN = 10_000
_SHORT_CHARACTERS = 100


class _NotAnAnswer(Exception):
    """A gold cell holds what the model could never answer. `wanted` says what the cell should be."""

    def __init__(self, cell: object, wanted: str) -> None:
        self.shown = "bytes" if cells.has_binary(cell) else repr(cells.as_text(cell)[:60])
        self.wanted = wanted


class GoldCells:
    def __init__(self, options: JobOptions, table: Table, model_labels: Sequence[str] = ()) -> None:
        self.parts = Parts(options, model_labels)
        self._whole = options.gold if isinstance(options.gold, str) else None
        by_part = options.gold if isinstance(options.gold, dict) else {}
        self._columns = [self._whole or by_part.get(part.name or "") for part in self.parts]
        self._readers = [
            _PartReader(part, _class_names(table, column), model_labels)
            for part, column in zip(self.parts, self._columns, strict=True)
        ]
        self._is_object = bool(self._whole) and self.parts[0].name is not None
        # A column of labels has few different cells, and each is read once.
        self._known: dict[str, tuple[str | None, ...]] = {}
        self.rows = self._faulty = 0
        # The first few values that are no answer, each with its first row.
        self._faults: dict[str, tuple[int, _NotAnAnswer]] = {}

    def read(self, row: dict[str, object]) -> tuple[str | None, ...] | None:
        """The next row's gold for each part of an answer, with None where it has none. None if it has none at all."""
        self.rows += 1
        try:
            parts = self._read(row)
        except _NotAnAnswer as fault:
            self._faulty += 1
            if len(self._faults) < _SHOWN_FAULTS:
                self._faults.setdefault(fault.shown, (self.rows, fault))
            return None
        return parts if parts.count(None) < len(parts) else None

    def check(self, *, are_input_rows: bool = True) -> None:
        """Refuse any gold that was no possible answer. Only the input's own rows have numbers that its user knows."""
        if not self._faults:
            return
        examples = [f"{shown} in row {row:,}" if are_input_rows else shown for shown, (row, _) in self._faults.items()]
        _, first = next(iter(self._faults.values()))
        message = (
            f"In {self._faulty:,} of the {self.rows:,} rows that were read, the gold is not an answer that the model "
            f"can give: {', '.join(examples)}. It must be {first.wanted}. An empty cell leaves its row unscored."
        )
        raise BadRequest(message, code="invalid_gold", param="gold")

    def _read(self, row: dict[str, object]) -> tuple[str | None, ...]:
        try:
            if self._whole is None:
                pairs = zip(self._readers, self._columns, strict=True)
                return tuple(reader.read(lookup(row, column, {})) if column else None for reader, column in pairs)
            cell = lookup(row, self._whole, {})
        except BadRow as error:
            raise _NotAnAnswer(error.message, "in one field") from None
        if isinstance(cell, str) and cell in self._known:
            return self._known[cell]
        parts = self._of_object(cell) if self._is_object else (self._readers[0].read(cell),)
        if isinstance(cell, str) and len(cell) <= _SHORT_CHARACTERS and len(self._known) < _MOST_KNOWN:
            self._known[cell] = parts
        return parts

    def _of_object(self, cell: object) -> tuple[str | None, ...]:
        """One column has the whole object, or the bare value of a schema's only property."""
        whole = _parsed(cell)
        if isinstance(whole, dict) and any(part.name in whole for part in self.parts):
            pairs = zip(self._readers, self.parts, strict=True)
            return tuple(reader.stated(whole[part.name]) if part.name in whole else None for reader, part in pairs)
        if len(self.parts) == 1:
            return (self._readers[0].read(cell),)
        if is_blank(cell) or cell in MISSING:
            return (None,) * len(self.parts)
        raise _NotAnAnswer(cell, "a JSON object of the schema's properties. To score one, give gold as PROPERTY=COLUMN")


class _PartReader:
    def __init__(self, part: Part, class_names: Sequence[str], model_labels: Sequence[str]) -> None:
        self._part = part
        self._label = _label_finder(part.labels or [], class_names, model_labels)
        self._is_text = pa.types.is_string(part.kind)
        self._item_label = Spellings(part.item_labels or ()).label

    def read(self, cell: object) -> str | None:
        if not isinstance(cell, str) and cells.has_binary(cell):
            raise _NotAnAnswer(cell, "text")
        if is_blank(cell):
            return None
        try:
            return self._read(cell)
        except _NotAnAnswer:
            if cell in MISSING:
                return None
            raise

    def stated(self, value: object) -> str | None:
        """In an object that is the whole answer, a null is the right answer wherever the model may give one."""
        if value is None and self._part.takes_null:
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
            raise _NotAnAnswer(cell, f"one of the labels: {_listed(labels)}")
        return label

    def _typed(self, cell: object) -> str:
        part = self._part
        value: object = Value(cell).as_number() if part.is_number else None
        if value is None:
            value = _parsed(cell)
        if part.item_labels and isinstance(value, list) and pa.types.is_list(part.kind):
            value = list(map(self._item, value))
        with suppress(ValueError, RecursionError):
            if value is not None or part.takes_null:
                return plain_text(unpacked(fitted(value, part.kind, ""), part.kind))
        if pa.types.is_temporal(part.kind):
            raise _NotAnAnswer(cell, "a date as ISO 8601 writes it, such as 2026-03-01")
        if not part.is_number:
            raise _NotAnAnswer(cell, "JSON that fits the schema")
        number = "a whole number" if pa.types.is_integer(part.kind) else "a number"
        raise _NotAnAnswer(cell, f"{number}, in plain digits. For a workbook, set read.number_formats to false")

    def _item(self, item: object) -> object:
        label = self._item_label(plain_text(item))
        if label is None:
            raise _NotAnAnswer(item, f"a list of the labels: {_listed(self._part.item_labels or [])}")
        return label if pa.types.is_string(self._part.kind.value_type) else _parsed(label)


def _listed(labels: list[str]) -> str:
    return ", ".join(repr(label[:40]) for label in labels[:10]) + (", …" if len(labels) > 10 else "")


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
