"""A whole table in one JSON object, as pandas' `to_json` writes it unless it is asked for records."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from headrace.base.errors import BadInput, BadRow
from headrace.base.settings import Settings
from headrace.formats.tables import cells, sizes
from headrace.formats.tables.columns import Columns
from headrace.formats.tables.table import Table, json_table

_LISTED = 20
_NUMBER = re.compile(r"-?\d+")

Row = dict[str, Any]
# The index labels, and the rows.
_Labelled = tuple[Collection[object], Iterable[Row]]


def find_orient(whole: Row, names: Sequence[str]) -> str:
    """`records` if the object is itself the only row. Raises BadInput if it could be a row or a table."""
    values = list(whole.values())
    if {"columns", "data"} <= whole.keys() <= {"columns", "index", "data"} and _all_of(list, values):
        return "split"
    paths = _paths(whole, names)
    key = _rows_key(whole)
    if key and not paths and (_paths(whole[key][0], names) if names else key == "data"):
        return "table"
    are_columns, are_rows = all(map(_is_numbered, values)), _is_numbered(whole)
    # A path into a column of objects would skip the row's number.
    if not values or any(path and (not are_columns or _NUMBER.fullmatch(path[0])) for path in paths):
        return "records"
    if _all_of(dict, values) and values[0]:
        if are_columns != are_rows:
            return "columns" if are_columns else "index"
        if not paths and _paths(values[0], names):
            return "index"
        if any(map(_is_numbered, values)) or all(value.keys() == values[0].keys() for value in values):
            raise _ambiguous()
    if _are_flat_lists(values) or any(_is_numbered(whole.get(name)) for name in names):
        raise _ambiguous()
    return "records"


def table_in(whole: Row, orient: str, settings: Settings) -> Table:
    with _fitting(orient):
        labels, rows = _read(whole, orient)
        count = len(labels)
    detected: dict[str, object] = {"format": "json", "orient": orient}
    read = _rows_key(whole) or "data"
    skipped = [cells.encodable(key[:100]) for key in islice(whole, _LISTED) if key != read]
    if orient == "table" and skipped:
        detected["skipped_keys"] = skipped
    texts = map(cells.as_json, _labelled(labels, rows, orient))
    return json_table(sizes.counted(texts, len, settings), detected, count)


def _paths(keys: Iterable[str], names: Sequence[str]) -> list[list[str]]:
    """For each name that means one of the keys, the path into its value."""
    columns, paths = Columns(keys), []
    for name in names:
        try:
            place = columns.locate(name)
        except BadRow:  # The name means several keys.
            place = name, []
        if place:
            _, path = place
            paths.append(path)
    return paths


def _all_of(kind: type, values: Iterable[object]) -> bool:
    return all(isinstance(value, kind) for value in values)


def _is_numbered(value: object) -> bool:
    """Whether the keys are all numbers, as those of pandas' default index and of an index of dates are."""
    return isinstance(value, dict) and bool(value) and all(map(_NUMBER.fullmatch, value))


def _are_flat_lists(values: list[Any]) -> bool:
    """Whether the values are lists of one length, as `to_dict("list")` gives."""
    if not _all_of(list, values) or len({len(value) for value in values}) > 1 or len(values[0]) < 2:
        return False
    return not any(isinstance(item, dict) for value in values for item in value)


def _rows_key(whole: Row) -> str | None:
    """The one key that holds a list of objects."""
    keys = [key for key, value in whole.items() if isinstance(value, list) and value and _all_of(dict, value)]
    return keys[0] if len(keys) == 1 else None


def _ambiguous() -> BadInput:
    message = "The file is one JSON object, which could be a single row or a whole table."
    remedy = "Set `orient` to `records` for one row, `columns` if its keys are columns, or `index` if they are rows."
    return BadInput(f"{message} {remedy}", code="ambiguous_orient", line=1)


@contextmanager
def _fitting(orient: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError):
        raise BadInput(f"The JSON object does not hold a table with the `orient` {orient!r}.") from None


def _labelled(labels: Collection[object], rows: Iterable[Row], orient: str) -> Iterator[Row]:
    """The index becomes a column, unless it only counts the rows."""
    counts = all(str(label) == str(n) for n, label in enumerate(labels))
    with _fitting(orient):
        for label, row in zip(labels, rows, strict=True):
            name = "index"
            while name in row:
                name += "_"
            yield {**row} if counts else {name: label, **row}


def _read(whole: Row, orient: str) -> _Labelled:
    if orient == "index":
        return whole, whole.values()
    if orient == "columns":
        return _columns(whole)
    if orient == "table":
        rows = whole[_rows_key(whole) or "data"]
        return range(len(rows)), rows
    names = [str(name) for name in whole["columns"]]
    if len(set(names)) < len(names):
        raise BadInput("The table's `columns` has a name twice, which a JSON row cannot.")
    return whole.get("index", range(len(whole["data"]))), _named(names, whole["data"])


def _columns(whole: Row) -> _Labelled:
    columns = list(whole.values())
    if _all_of(list, columns):
        return range(len(columns[0])), _named(whole, zip(*columns, strict=True))
    labels = list(columns[0])
    if all(list(column) == labels for column in columns):
        return labels, _named(whole, zip(*(column.values() for column in columns), strict=True))
    rows: dict[str, Row] = {}
    for name, column in whole.items():
        for label, cell in column.items():
            rows.setdefault(label, {})[name] = cell
    return rows, rows.values()


def _named(names: Collection[str], rows: Iterable[Iterable[object]]) -> Iterator[Row]:
    return (dict(zip(names, row, strict=True)) for row in rows)
