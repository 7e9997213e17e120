"""The typed columns that a JSON Schema gives."""

from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

import msgspec
import pyarrow as pa

from headrace.jobs.outcomes.validation import Validator, decimal_options, options_of
from headrace.jobs.schemas import resolve

_SCALARS = {"string": pa.string(), "integer": pa.int64(), "number": pa.float64(), "boolean": pa.bool_()}
_KINDS = {str: "string", int: "integer", float: "number", bool: "boolean"}
# A field that has no single type holds JSON text, and this type marks it.
_JSON_TEXT = pa.large_string()
# This type marks a decimal, whose column is text, since no decimal type holds every number of digits.
_DECIMAL = pa.decimal128(38, 0)
_DATES = {"date": pa.date32(), "date-time": pa.timestamp("us", "UTC")}
_MAX_TYPED_NODES = 2000
_MAX_TYPED_DEPTH = 8


class Fields:
    """One column for each property of an object schema, and one named `value` for any other schema."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._root = schema
        self._nodes = 0
        whole = self._type_of(schema, 0)
        self.is_object = pa.types.is_struct(whole)
        self._struct = whole if self.is_object else pa.struct({"value": whole})
        # `kinds` are for `fitted`, and `types` are the columns'.
        self.kinds: dict[str, pa.DataType] = {field.name: field.type for field in self._struct}
        self.types = {name: _stored(kind) for name, kind in self.kinds.items()}

    @cached_property
    def _validator(self) -> Validator:
        return Validator(self._root)

    def read(self, text: str) -> list[object]:
        """A model's answer as each column's value. Raises ValueError unless the answer follows the schema."""
        return self.values(self._validator.read(text))

    def values(self, answer: object) -> list[object]:
        """The answer's value for each column, or ValueError."""
        if self.is_object and answer is None:
            raise ValueError("the answer is null")
        whole = answer if self.is_object else {"value": answer}
        return list(fitted(whole, self._struct, "the answer").values())

    def _type_of(self, node: object, depth: int) -> pa.DataType:
        self._nodes += 1
        if not isinstance(node, dict) or depth > _MAX_TYPED_DEPTH or self._nodes > _MAX_TYPED_NODES:
            return _JSON_TEXT
        if isinstance(node.get("$ref"), str):
            return self._type_of(resolve(node["$ref"], self._root), depth + 1)
        if decimal_options(node):
            return _DECIMAL
        if options := options_of(node):
            real = [option for option in options if not isinstance(option, dict) or option.get("type") != "null"]
            types = {self._type_of(option, depth + 1) for option in real}
            if types == {pa.int64(), pa.float64()}:
                return pa.float64()
            return types.pop() if len(types) == 1 else _JSON_TEXT
        kind = _kind_of(node)
        if kind == "array" and "prefixItems" not in node:
            item = self._type_of(node.get("items"), depth + 1)
            return _JSON_TEXT if item == _JSON_TEXT else pa.list_(item)
        properties = node.get("properties")
        if kind == "object" and properties and isinstance(properties, dict):
            return pa.struct({name: self._type_of(child, depth + 1) for name, child in properties.items()})
        if kind == "string" and not node.keys() & {"enum", "const"}:
            return _DATES.get(str(node.get("format")), pa.string())
        return _SCALARS.get(kind, _JSON_TEXT)


def _stored(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind):
        return pa.list_(_stored(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct({field.name: _stored(field.type) for field in kind})
    return pa.string() if kind == _DECIMAL else kind


def _kind_of(node: dict[str, Any]) -> str:
    """The node's single JSON type, or "". An old draft leaves some keywords unchecked, so they may hold anything."""
    declared = node.get("type", "object" if "properties" in node else None)
    if declared is None:
        values = _as_list(node.get("enum", [node.get("const")]))
        declared = [_KINDS.get(type(value), "") for value in values if value is not None]
    kinds = {kind if isinstance(kind, str) else "" for kind in _as_list(declared)}
    kinds.discard("null")
    if "number" in kinds:
        kinds.discard("integer")
    return kinds.pop() if len(kinds) == 1 else ""


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def fitted(value: object, kind: pa.DataType, name: str) -> Any:
    """The value as a column of this type holds it, or ValueError."""
    if value is None:
        return None
    if kind == _JSON_TEXT:
        return msgspec.json.encode(value, enc_hook=float).decode()
    match value:
        case bool() if pa.types.is_boolean(kind):
            return value
        case bool():
            pass
        case str() if pa.types.is_string(kind):
            return value
        case int() | float() if pa.types.is_integer(kind) and abs(value) < 2**63 and value == int(value):
            return int(value)
        case int() | float() if pa.types.is_floating(kind) and abs(value) < 1e308 and float(value) == value:
            return float(value)
        case Decimal() | str() if pa.types.is_decimal(kind):
            return value
        case int() | float() if pa.types.is_decimal(kind):
            return Decimal(repr(value))
        case datetime() if pa.types.is_timestamp(kind):
            return value
        case date() if pa.types.is_date(kind):
            return value
        case str() if pa.types.is_temporal(kind):
            return (date if pa.types.is_date(kind) else datetime).fromisoformat(value)
        case list() if pa.types.is_list(kind):
            return [fitted(item, kind.value_type, name) for item in value]
        case dict() if pa.types.is_struct(kind):
            return {field.name: fitted(value.get(field.name), field.type, field.name) for field in kind}
    raise ValueError(f"{name} does not fit the type {kind}")


def unpacked(value: Any, kind: pa.DataType) -> object:
    """A fitted value, with JSON text parsed again."""
    if isinstance(value, list):
        return [unpacked(item, kind.value_type) for item in value]
    if isinstance(value, dict):
        return {field.name: unpacked(value[field.name], field.type) for field in kind}
    return msgspec.json.decode(value) if isinstance(value, str) and kind == _JSON_TEXT else value
