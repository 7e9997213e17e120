"""Reads an answer to a JSON Schema as Pydantic would, with Pydantic's own validators.

What Pydantic never writes in a schema, such as `not`, is left to the engine's grammar.
"""

import math
import operator
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec
from pydantic_core import CoreSchema, SchemaError, SchemaValidator, ValidationError, core_schema, to_jsonable_python

from headrace.jobs.schemas import alternatives, resolve

_BOUNDS: dict[str, Callable[[Any, Any], bool]] = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
    "multipleOf": lambda number, step: abs(number / step - round(number / step)) < 1e-9,
}
_DATES = {"date": core_schema.date_schema(), "date-time": core_schema.datetime_schema()}
# No column type keeps all of such a value, so it is checked and stays text.
_CHECKED = {
    "time": core_schema.time_schema(),
    "duration": core_schema.timedelta_schema(),
    **dict.fromkeys(("uuid", "uuid1", "uuid3", "uuid4", "uuid5"), core_schema.uuid_schema()),
}
_NUMERAL = re.compile(r"[+-]?(\d++\.?\d*+|\.\d++)([eE][+-]?\d{1,3})?", re.ASCII)
# A pattern may take a tenth of a second to compile.
_MOST_PATTERNS = 100

Node = dict[str, Any]


class _Written(float):
    """A JSON number that remembers its digits."""

    text: str

    def __new__(cls, text: str) -> "_Written":
        number = super().__new__(cls, text)
        if not math.isfinite(number):
            raise ValueError("a number is out of range")
        number.text = text
        return number


def options_of(node: Node) -> list[Any]:
    """The alternatives of a node that has no type of its own."""
    return [] if "type" in node else alternatives(node)


def decimal_options(node: Node) -> tuple[Node, Node] | None:
    """The number and the string that Pydantic offers for a Decimal. `float | str` has the very same schema."""
    match [option for option in options_of(node) if option != {"type": "null"}]:
        case [{"type": "number"} as number, {"type": "string"} as text] if text.keys() <= {"type", "pattern"}:
            return number, text
    return None


class Validator:
    def __init__(self, schema: Node) -> None:
        self._root = schema
        self._has_decimals = False
        self._patterns = 0
        self._references: dict[str, None] = {}
        whole = self._of(schema)
        definitions: list[CoreSchema] = []
        while len(definitions) < len(self._references):
            for reference in list(self._references)[len(definitions) :]:
                target = self._of(resolve(reference, schema))
                once = partial(_once, reference)
                definitions.append(core_schema.with_info_wrap_validator_function(once, target, ref=reference))
        self._validator = SchemaValidator(core_schema.definitions_schema(whole, definitions))
        self._decode = msgspec.json.Decoder(float_hook=_Written if self._has_decimals else None).decode

    def read(self, text: str) -> object:
        """The answer with its defaults, dates and decimals. Raises ValueError."""
        try:
            return self._validator.validate_python(self._decode(text), context={})
        except ValidationError as error:
            raise ValueError(_first_fault(error)) from None

    def _of(self, node: object) -> CoreSchema:
        if not isinstance(node, dict):
            return core_schema.any_schema()
        schema = self._not_null(node)
        # `nullable` is OpenAPI's word.
        takes_null = node.get("nullable") is True or {"type": "null"} in options_of(node)
        return core_schema.nullable_schema(schema) if takes_null else schema

    def _not_null(self, node: Node) -> CoreSchema:
        if isinstance(node.get("$ref"), str):
            self._references[node["$ref"]] = None
            return core_schema.definition_reference_schema(node["$ref"])
        if "const" in node or isinstance(node.get("enum"), list):
            return _one_of([node["const"]] if "const" in node else node["enum"])
        if decimal := decimal_options(node):
            return self._decimal(*decimal)
        if options := options_of(node):
            if "allOf" in node and len(options) > 1:
                return core_schema.any_schema()
            return _union([self._of(option) for option in options if option != {"type": "null"}])
        kinds = node.get("type", "object" if "properties" in node else None)
        return _union([self._typed(node, kind) for kind in (kinds if isinstance(kinds, list) else [kinds])])

    def _typed(self, node: Node, kind: object) -> CoreSchema:
        match kind:
            case "null":
                return core_schema.none_schema()
            case "boolean":
                return core_schema.bool_schema()
            case "integer":
                return _bounded(core_schema.int_schema(), node)
            case "number":
                return _bounded(core_schema.float_schema(allow_inf_nan=False), node)
            case "string":
                return self._string(node)
            case "array":
                return self._array(node)
            case "object":
                return self._object(node)
        return core_schema.any_schema()

    def _string(self, node: Node) -> CoreSchema:
        format = str(node.get("format"))
        if format in _DATES:
            return _DATES[format]
        text = core_schema.str_schema(pattern=self._pattern(node), **_lengths(node, "Length"))
        if format not in _CHECKED:
            return text
        checked = core_schema.no_info_wrap_validator_function(_as_written, _CHECKED[format])
        return core_schema.chain_schema([checked, text])

    def _pattern(self, node: Node) -> str | None:
        """None for one that looks around. Python's own engine could check it, but may take for ever."""
        if isinstance(node.get("pattern"), str) and self._patterns < _MOST_PATTERNS:
            self._patterns += 1
            with suppress(SchemaError):
                SchemaValidator(core_schema.str_schema(pattern=node["pattern"]))
                return str(node["pattern"])
        return None

    def _decimal(self, number: Node, text: Node) -> CoreSchema:
        self._has_decimals = True
        check_text = SchemaValidator(self._string(text)).isinstance_python
        # Some versions of Pydantic mark a Decimal by a pattern that looks ahead.
        is_numeral_needed = str(text.get("pattern")).startswith("^(?!^[-+.]*$)")

        def read(value: Any) -> object:
            if isinstance(value, bool) or not isinstance(value, str | int | float):
                raise ValueError("Input should be a number")
            written = value.text if isinstance(value, _Written) else str(value)
            is_numeral = bool(_NUMERAL.fullmatch(written))
            if isinstance(value, str) and not (check_text(value) and is_numeral >= is_numeral_needed):
                raise ValueError(f"{value!r:.80} is not a decimal, as the schema's pattern has it")
            if is_numeral:
                _within(number, float(written))
            # Text such as 007 may be no number at all.
            return Decimal(written) if is_numeral and str(Decimal(written)) == written else written

        return core_schema.no_info_plain_validator_function(read)

    def _array(self, node: Node) -> CoreSchema:
        lengths, fixed = _lengths(node, "Items"), node.get("prefixItems")
        if isinstance(fixed, list) and lengths == {"min_length": len(fixed), "max_length": len(fixed)}:
            return _after(list, core_schema.tuple_schema(list(map(self._of, fixed))))
        items = self._of(None if fixed else node.get("items"))
        if node.get("uniqueItems") is not True:
            return core_schema.list_schema(items, **lengths)
        distinct = _after(_distinct, core_schema.list_schema(items))
        return core_schema.chain_schema([distinct, core_schema.list_schema(**lengths)])

    def _object(self, node: Node) -> CoreSchema:
        properties, others = node.get("properties"), node.get("additionalProperties")
        if "patternProperties" in node:
            others = True
        if not (properties and isinstance(properties, dict)):
            return core_schema.dict_schema(values_schema=self._of(others), **_lengths(node, "Properties"))
        required = set(map(str, node["required"])) if isinstance(node.get("required"), list) else set()
        fields = {name: self._field(child, name in required) for name, child in properties.items()}
        if others:
            return core_schema.typed_dict_schema(fields, extra_behavior="allow", extras_schema=self._of(others))
        return core_schema.typed_dict_schema(fields, extra_behavior="forbid" if others is False else "ignore")

    def _field(self, node: object, is_required: bool) -> core_schema.TypedDictField:
        schema = self._of(node)
        if isinstance(node, dict) and isinstance(node.get("$ref"), str) and "default" not in node:
            node = resolve(node["$ref"], self._root)
        if isinstance(node, dict) and "default" in node:
            schema, is_required = core_schema.with_default_schema(schema, default=node["default"]), False
        return core_schema.typed_dict_field(schema, required=is_required)


_after = core_schema.no_info_after_validator_function


def _first_fault(error: ValidationError) -> str:
    fault = error.errors(include_url=False, include_input=False)[0]
    # A union adds the name of each alternative's validator to the place.
    place = ".".join(str(step) for step in fault["loc"] if not re.search(r"\[.*\]$", str(step)))
    message = fault["msg"].removeprefix("Value error, ")
    return f"{place:.200}: {message:.400}" if place else f"{message:.400}"


def _once(reference: str, value: object, validate: Callable[[object], object], info: Any) -> object:
    """A definition checks each value once. Unions of definitions would otherwise take exponential time."""
    key = reference, id(value)
    if key not in info.context:
        try:
            # The value is kept, so that its id is not used again.
            info.context[key] = value, validate(value), None
        except ValidationError as error:
            info.context[key] = value, None, _first_fault(error)
    _, valid, fault = info.context[key]
    if fault:
        raise ValueError(fault)
    return valid


def _union(options: list[Any]) -> CoreSchema:
    if len(options) > 1:
        return core_schema.union_schema(options)
    return options[0] if options else core_schema.none_schema()


def _one_of(values: list[object]) -> CoreSchema:
    if all(isinstance(value, str) for value in values):
        return core_schema.literal_schema(values)

    def listed(value: object) -> object:
        if value not in values:
            raise ValueError(f"Input should be one of {values!s:.200}")
        return value

    return core_schema.no_info_plain_validator_function(listed)


def _lengths(node: Node, of: str) -> dict[str, Any]:
    stated = {"min_length": node.get(f"min{of}"), "max_length": node.get(f"max{of}")}
    return {name: length for name, length in stated.items() if type(length) is int and 0 <= length < 2**63}


def _bounded(schema: CoreSchema, node: Node) -> CoreSchema:
    return _after(partial(_within, node), schema) if node.keys() & _BOUNDS.keys() else schema


def _within(node: Node, number: float) -> float:
    for keyword, holds in _BOUNDS.items():
        bound = node.get(keyword)
        with suppress(ArithmeticError):  # A vast number is refused by its column.
            if type(bound) in (int, float) and not holds(number, bound):
                raise ValueError(f"{number} does not fit the schema's {keyword} of {bound}")
    return number


def _as_written(value: object, check: Callable[[object], object]) -> object:
    valid = check(value)
    return value if isinstance(value, str) else to_jsonable_python(valid)


def _distinct(items: list[object]) -> list[object]:
    """No grammar can keep a model from repeating an item, and a set takes each once."""
    return list({repr(item): item for item in items}.values())
