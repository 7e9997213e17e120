"""Arrow's values as JSON values and as text."""

import base64
import datetime
import math
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa

from headrace.base.errors import BadInput
from headrace.formats import jsontext
from headrace.formats.tables.periods import period_formatter
from headrace.formats.tables.zones import known_zone

_encoder = msgspec.json.Encoder(decimal_format="number")
_quoting_encoder = msgspec.json.Encoder()
_PLAIN = (pa.types.is_string, pa.types.is_large_string, pa.types.is_integer, pa.types.is_boolean)
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_BRACKETS = {"left": "[)", "right": "(]", "both": "[]", "neither": "()"}


def _bytes_as_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return base64.b64encode(data).decode()


class Binary:
    """Bytes that are not text."""

    def __init__(self, data: bytes = b"") -> None:
        self.data = data


def text_or_binary(data: bytes) -> str | Binary:
    with suppress(UnicodeDecodeError):
        if not _CONTROL.search(data):
            return data.decode()
    return Binary(data)


def has_binary(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(has_binary, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Binary)


def with_bytes_as_text(value: object) -> object:
    """A value that JSON can hold, in place of one that may have `Binary` in it."""
    return _plain(value, _bytes_as_text)


def values_of(column: pa.Array, field: pa.Field, of_bytes: Callable[[bytes], object] = _bytes_as_text) -> list[Any]:
    """A column's cells, as values that JSON can hold."""
    if formatter := _pandas_formatter(field):
        storage = column.storage if isinstance(column, pa.ExtensionArray) else column
        stored = values_of(storage, pa.field("", pa.null()))
        try:
            return [None if cell is None else formatter(cell) for cell in stored]
        except (OverflowError, TypeError, LookupError):
            raise BadInput(f"The column {field.name!r} holds a pandas value that cannot be written as text.") from None
    if any(is_plain(column.type) for is_plain in _PLAIN):
        return list(column.to_pylist())
    if pa.types.is_float32(column.type):
        # Through text, so that 1.1 does not become 1.100000023841858.
        column = column.cast(pa.string()).cast(pa.float64())
    if (zoned := _with_leaves(column.type, _in_known_zone)) != column.type:
        column = column.cast(zoned)
    try:
        cells = column.to_pylist(maps_as_pydicts="strict")
    except (ValueError, OverflowError, KeyError, TypeError):
        # Python has no nanoseconds, no years past 9999, and no repeated keys.
        cells = column.cast(_with_leaves(column.type, _time_as_text)).to_pylist()
    return [_plain(cell, of_bytes) for cell in cells]


def _pandas_formatter(field: pa.Field) -> Callable[[Any], str] | None:
    """Prints a pandas Period or Interval. In a process without pandas, only the field's metadata names the type."""
    metadata = field.metadata or {}
    name, about = metadata.get(b"ARROW:extension:name"), metadata.get(b"ARROW:extension:metadata", b"")
    if isinstance(field.type, pa.ExtensionType):
        name, about = field.type.extension_name.encode(), field.type.__arrow_ext_serialize__()
    with suppress(ValueError, LookupError, TypeError):
        if name == b"pandas.period":
            return period_formatter(jsontext.parse(about)["freq"])
        if name == b"pandas.interval":
            opening, closing = tuple(_BRACKETS[jsontext.parse(about)["closed"]])
            return lambda cell: f"{opening}{cell['left']}, {cell['right']}{closing}"
    return None


def _with_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_with_leaves(field.type, change)) for field in kind])
    if pa.types.is_map(kind):
        key, item = _with_leaves(kind.key_type, change), _with_leaves(kind.item_type, change)
        return kind if (key, item) == (kind.key_type, kind.item_type) else pa.map_(key, item)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        item = _with_leaves(kind.value_type, change)
        return kind if item == kind.value_type else pa.large_list(item)
    return change(kind)


def _time_as_text(kind: pa.DataType) -> pa.DataType:
    return pa.string() if pa.types.is_temporal(kind) else kind


def _in_known_zone(kind: pa.DataType) -> pa.DataType:
    return pa.timestamp(kind.unit, known_zone(kind.tz)) if pa.types.is_timestamp(kind) and kind.tz else kind


def _plain(value: object, of_bytes: Callable[[bytes], object]) -> object:
    match value:
        case None | str() | int() | Decimal():
            return value
        case float() if math.isfinite(value):
            return value
        case float() if math.isnan(value):
            return None
        case list() | tuple():
            return [_plain(item, of_bytes) for item in value]
        case dict():
            return {as_text(_plain(key, _bytes_as_text)): _plain(item, of_bytes) for key, item in value.items()}
        case bytes():
            return of_bytes(value)
        case Binary():
            return of_bytes(value.data)
        case datetime.date() | datetime.time():
            return value.isoformat()
    return str(value)


def as_json(value: object, *, quotes_decimals: bool = False) -> bytes:
    try:
        return (_quoting_encoder if quotes_decimals else _encoder).encode(value)
    except UnicodeEncodeError:
        return jsontext.dump(value)


def joined_objects(first: bytes, second: bytes) -> bytes:
    """Two JSON objects as one, keeping the exact text of `first`. `second` must not be empty."""
    start = first[:-1].rstrip()
    return b"".join((start, b"" if start == b"{" else b",", second[1:]))


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, float) and math.isinf(value):
        return str(value)
    return as_json(value).decode()


def is_missing(value: object) -> bool:
    return value is None or value != value


def encodable(text: str) -> str:
    """Text with any lone surrogate spelled out, since UTF-8 cannot hold one."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()
