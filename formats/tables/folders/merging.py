"""What a folder's parts have in common: one schema, if their types are compatible, and one `detected`."""

from collections import Counter
from contextlib import suppress
from typing import Any

import pyarrow as pa

from headrace.base.errors import BadInput
from headrace.formats.tables.class_labels import class_labels
from headrace.formats.tables.csv import style
from headrace.formats.tables.folders.listing import listed

_EXTENSION = (b"ARROW:extension:name", b"ARROW:extension:metadata")
_CHOOSE = "If the folder holds several tables, set `files` to a pattern for one."
_COUNTS = {
    *("empty_rows", "empty_rows_kept", "empty_columns", "repeated_headers", "skipped_lines"),
    *("merged_ranges", "hidden_rows_read", "formulas_without_value", "rounded_numbers"),
}


def is_alike(schema: pa.Schema, other: pa.Schema) -> bool:
    return schema.names == other.names and all(map(_same_type, schema, other))


def merged(schema: pa.Schema, other: pa.Schema) -> pa.Schema:
    """`schema` holds the earlier parts. A later part may add columns or lack some, but not both."""
    ours, theirs = set(schema.names), set(other.names)
    if not (ours <= theirs or theirs <= ours) or len(ours) + len(theirs) < len(schema) + len(other):
        raise differing(f"Its columns, {other.names!s:.500}, differ from the earlier files', {schema.names!s:.500}.")
    fields = {field.name: field for field in schema}
    for field in other:
        fields[field.name] = _wider(fields.get(field.name, field), field)
    return pa.schema(fields.values(), (other.metadata or {}) | (schema.metadata or {}))


def check_labels(schema: pa.Schema, other: pa.Schema) -> None:
    ours = class_labels(schema)
    for name, labels in class_labels(other).items():
        if ours.get(name, labels) != labels:
            raise differing(f"Its column {name!r} has other class labels than the earlier files'.")


def differing(what: str) -> BadInput:
    return BadInput(f"{what} {_CHOOSE}", code="parts_differ")


def for_any_part(field: pa.Field) -> pa.Field:
    """Any part may hold nulls, and pandas numbers each part's categories with as few bits as it can."""
    kind = field.type
    if pa.types.is_dictionary(kind) and kind.index_type in (pa.int8(), pa.int16()):
        kind = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
    return field.with_type(kind).with_nullable(True)


def conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    if batch.schema.names == schema.names:
        columns = batch.columns
    else:
        by_name = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns = [by_name.get(name, pa.nulls(len(batch))) for name in schema.names]
    return pa.record_batch(list(map(_cast, columns, schema)), schema=schema)


def _extension(field: pa.Field) -> list[bytes | None]:
    """Only this metadata tells a pandas Period from a plain number."""
    return [(field.metadata or {}).get(key) for key in _EXTENSION]


def _same_type(ours: pa.Field, theirs: pa.Field) -> bool:
    return bool(ours.type == theirs.type) and _extension(ours) == _extension(theirs)


def _wider(ours: pa.Field, theirs: pa.Field) -> pa.Field:
    if _same_type(ours, theirs) or pa.types.is_null(theirs.type):
        return ours
    if pa.types.is_null(ours.type):
        return theirs
    if _extension(ours) == _extension(theirs) and (kind := _common(ours.type, theirs.type)):
        return pa.field(ours.name, kind)
    # pandas makes floats of a column with no values. `_cast` checks that the column is indeed empty.
    for empty, other in ((ours, theirs), (theirs, ours)):
        if empty.type == pa.float64():
            return other
    raise _mismatch(theirs.type, ours)


def _common(*kinds: pa.DataType) -> pa.DataType | None:
    for candidates in (kinds, map(_plain, kinds)):
        with suppress(pa.ArrowException):
            schemas = [pa.schema({"": kind}) for kind in candidates]
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return None


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    return pa.large_string() if pa.types.is_string_view(kind) else kind


def _cast(column: pa.Array, field: pa.Field) -> pa.Array:
    if column.type == field.type:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), field.type)
    if _common(column.type, field.type) is None:
        raise _mismatch(column.type, field)
    try:
        return column.cast(field.type)
    except pa.ArrowException as error:
        message = f"Its column {field.name!r} does not fit {field.type}, which the other files need: {error}."
        raise BadInput(message, code="parts_differ") from None


def _mismatch(kind: pa.DataType, field: pa.Field) -> BadInput:
    other = "another kind of value" if kind == field.type else field.type
    return differing(f"Its column {field.name!r} is {kind}, but {other} in another file.")


class Findings:
    """What was detected in the first part, the counts of all parts, and how later parts differ."""

    def __init__(self, detected: dict[str, object], files: int) -> None:
        self.detected: dict[str, Any] = {"format": None, "files": files, **detected}
        self._lists: dict[str, dict[str, None]] = {}
        self._parts = 0
        # What the latest part has added to the counts.
        self._counted: Counter[str] = Counter()

    def begin_part(self) -> None:
        self._parts += 1
        self._counted.clear()

    def update(self, found: dict[str, Any]) -> None:
        """Called after each batch, since a part's `detected` grows as the part is read."""
        for key, value in found.items():
            if key in _COUNTS:
                self.detected[key] = self.detected.get(key, 0) + value - self._counted[key]
                self._counted[key] = value
            elif self._parts == 1:
                self.detected[key] = value
            elif key in style.KEYS:
                continue  # The first part gives the style, and `separator` and `encoding` show the differences.
            elif value != self.detected.get(key):
                self.add("in_other_files", f"{key} {value!r}")

    def add_schemas(self, earlier: pa.Schema, other: pa.Schema, merged: pa.Schema) -> None:
        ours, theirs = (dict(zip(each.names, each.types, strict=True)) for each in (earlier, other))
        for field in merged:
            if field.name not in ours or field.name not in theirs:
                self.add("columns_not_in_every_file", field.name)
            elif ours[field.name] != theirs[field.name]:
                self.add("widened_columns", field.name)

    def add(self, key: str, item: str) -> None:
        items = self._lists.setdefault(key, {})
        items[item] = None
        self.detected[key] = listed(items)
