"""One schema for parts whose types are compatible."""

from contextlib import suppress
from typing import Any

import pyarrow as pa

from headrace.base.errors import BadInput
from headrace.formats.tables.class_labels import class_labels

_EXTENSION = (b"ARROW:extension:name", b"ARROW:extension:metadata")
_CHOOSE = "If the folder holds several tables, set `files` to a pattern for one."


def is_alike(schema: Any, other: Any) -> bool:
    fields = zip(schema, other, strict=True)
    return schema.names == other.names and all(_meaning(ours) == _meaning(theirs) for ours, theirs in fields)


def merged(schema: Any, other: Any) -> Any:
    """`schema` holds the earlier parts. A later one may add columns or lack some, but not both."""
    ours, theirs = set(schema.names), set(other.names)
    if not (ours <= theirs or theirs <= ours) or len(ours) + len(theirs) < len(schema) + len(other):
        raise differing(f"Its columns, {other.names!s:.500}, differ from the earlier files', {schema.names!s:.500}.")
    fields = {field.name: field for field in schema}
    for field in other:
        fields[field.name] = _wider(fields.get(field.name, field), field)
    return pa.schema(fields.values(), (other.metadata or {}) | (schema.metadata or {}))


def check_labels(schema: Any, other: Any) -> None:
    ours = class_labels(schema)
    for name, labels in class_labels(other).items():
        if ours.get(name, labels) != labels:
            raise differing(f"Its column {name!r} has other class labels than the earlier files'.")


def differing(what: str) -> BadInput:
    return BadInput(f"{what} {_CHOOSE}", code="parts_differ")


def for_any_part(field: Any) -> Any:
    """Any part may hold nulls, and pandas numbers each part's categories with as few bits as it can."""
    kind = field.type
    if pa.types.is_dictionary(kind) and kind.index_type in (pa.int8(), pa.int16()):
        kind = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
    return field.with_type(kind).with_nullable(True)


def conformed(batch: Any, schema: Any) -> Any:
    if batch.schema.names == schema.names:
        columns = batch.columns
    else:
        by_name = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns = [by_name.get(name, pa.nulls(len(batch))) for name in schema.names]
    return pa.record_batch([_cast(*pair) for pair in zip(columns, schema, strict=True)], schema=schema)


def _meaning(field: Any) -> tuple[Any, ...]:
    """A pandas Period is a plain number to Arrow."""
    return field.type, *map((field.metadata or {}).get, _EXTENSION)


def _wider(ours: Any, theirs: Any) -> Any:
    if _meaning(ours) == _meaning(theirs) or pa.types.is_null(theirs.type):
        return ours
    if pa.types.is_null(ours.type):
        return theirs
    if _meaning(ours)[1:] == _meaning(theirs)[1:] and (kind := _common(ours.type, theirs.type)):
        return pa.field(ours.name, kind)
    # pandas makes floats of a column with no values. `_cast` checks that it has none.
    for empty, other in ((ours, theirs), (theirs, ours)):
        if empty.type == pa.float64():
            return other
    raise _mismatch(theirs.type, ours)


def _common(*kinds: Any) -> Any:
    for candidates in (kinds, map(_plain, kinds)):
        with suppress(pa.ArrowException):
            schemas = [pa.schema({"": kind}) for kind in candidates]
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return None


def _plain(kind: Any) -> Any:
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    return pa.large_string() if pa.types.is_string_view(kind) else kind


def _cast(column: Any, field: Any) -> Any:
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


def _mismatch(kind: Any, field: Any) -> BadInput:
    other = "another kind of value" if kind == field.type else field.type
    return differing(f"Its column {field.name!r} is {kind}, but {other} in another file.")
