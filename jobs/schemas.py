"""Checks a JSON Schema before any row runs, in bounded time."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import count
from typing import Any

import msgspec

from headrace.base.errors import BadRequest
from headrace.base.settings import MIB
from headrace.formats import jsontext

MAX_BYTES = MIB
MAX_DEPTH = 64
MAX_VALUES = 20_000
MAX_ENUM = 10_000
MAX_KEY_CHARS = 1000

_COMBINERS = ("allOf", "anyOf", "oneOf")
_LISTS_OF_SCHEMAS = (*_COMBINERS, "items", "prefixItems")
_OTHER_SUBSCHEMAS = ("additionalProperties", "additionalItems", "contains", "not", "if", "then", "else")
_OUTLINED_ITEMS = 10
# A subschema is validated again as the target of a `$ref`. Targets may be nested, so the total work is bounded.
_MOST_PASSES = 3
_CONSTRAINTS = {"type", "properties", "$ref", "enum", "const", *_COMBINERS}


class _Fault(Exception):
    """What is wrong, in words that follow "The schema"."""


def check_schema(schema: object, param: str = "schema") -> None:
    """Check a job's `schema`, from which its result's columns are made, or the schema at the path `param`.

    Only the engine reads a schema in `params`, and the engine accepts more kinds of pattern and `$ref`.
    """
    try:
        _check(schema, for_columns=param == "schema")
    except _Fault as fault:
        where = "" if param == "schema" else f" in {param}"
        raise BadRequest(f"The schema{where} {fault}.", param=param) from None


def _check(schema: object, *, for_columns: bool) -> None:
    if not isinstance(schema, dict):
        raise _Fault("is not a JSON object")
    outline = _outline(schema, count(1))
    try:
        size = len(msgspec.json.encode(schema))
    except UnicodeEncodeError:
        raise _Fault(f"holds a lone surrogate, {jsontext.lone_surrogate(schema)}: half of a character") from None
    if size > MAX_BYTES:
        raise _Fault(f"is larger than {MAX_BYTES:,} bytes, the limit on a schema's size")
    _Walk(outline, for_columns).check()
    if for_columns and _CONSTRAINTS.isdisjoint(schema):
        raise _Fault('has no "type". Give a JSON Schema, not an example answer')


def _outline(value: object, counter: Iterator[int], key: str = "", depth: int = 1) -> Any:
    """Enforce the limits on a schema, and copy it with long lists of plain values cut short.

    The copy is what gets validated, because jsonschema takes quadratic time over such a list.
    """
    if next(counter) > MAX_VALUES:
        raise _Fault(f"has more than {MAX_VALUES:,} values, the limit on a schema's values")
    if not isinstance(value, (dict, list)):
        return value
    if depth > MAX_DEPTH:
        raise _Fault(f"nests deeper than {MAX_DEPTH} levels, the limit on a schema's depth")
    if isinstance(value, dict):
        if any(len(name) > MAX_KEY_CHARS for name in value):
            raise _Fault(f"has a key longer than {MAX_KEY_CHARS:,} characters, the limit on a schema's keys")
        return {name: _outline(child, counter, name, depth + 1) for name, child in value.items()}
    if key == "enum" and len(value) > MAX_ENUM:
        raise _Fault(f"has an enum of more than {MAX_ENUM:,} values, the limit on an enum")
    if key not in _LISTS_OF_SCHEMAS:
        # Any other list that a draft validates holds only strings, so one other item is enough to refuse it.
        not_strings = [item for item in value[_OUTLINED_ITEMS:] if not isinstance(item, str)]
        value = value[:_OUTLINED_ITEMS] + not_strings[:1]
    return [_outline(item, counter, "", depth + 1) for item in value]


class _Walk:
    """Visits each subschema, and the target of each `$ref`, without expanding any reference."""

    def __init__(self, root: dict[str, Any], for_columns: bool) -> None:
        self._root = root
        self._for_columns = for_columns
        self._values_left = _MOST_PASSES * MAX_VALUES
        self._targets: list[tuple[str, object]] = [("", root)]
        # By a subschema's id, the ids of those that apply to the same value. A cycle here would never end.
        self._same_value: dict[int, list[int]] = {}

    def check(self) -> None:
        while self._targets:
            reference, target = self._targets.pop()
            # A draft checks only the keywords that it knows, and a reference may point anywhere.
            if id(target) not in self._same_value:
                self._validate(target, reference)
                self._visit(target)
        try:
            TopologicalSorter(self._same_value).prepare()
        except CycleError:
            raise _Fault("has a $ref that leads back to itself with no property or item between") from None

    def _drafts(self) -> list[Any]:
        import jsonschema  # The import is slow, and a worker never needs it.

        try:
            # With no default, an unknown draft is None.
            declared = jsonschema.validators.validator_for(self._root, None)  # type: ignore[arg-type]
        except (AttributeError, TypeError, ValueError):
            raise _Fault("is invalid at $['$schema']: it is not the address of a draft") from None
        if declared:
            return [declared]
        older = [] if self._for_columns else [jsonschema.Draft7Validator, jsonschema.Draft4Validator]
        return [jsonschema.Draft202012Validator, *older]

    def _validate(self, part: Any, reference: str) -> None:
        from jsonschema import SchemaError

        self._values_left -= _count_values(part)
        if self._values_left < 0:
            raise _Fault(f"refers to more than {MAX_VALUES:,} values, the limit on a schema's values")
        # The format checker compiles patterns with Python's `re`, which refuses some that the engine accepts.
        options = {} if self._for_columns else {"format_checker": None}
        faults = []
        for draft in self._drafts():
            try:
                draft.check_schema(part, **options)
            except SchemaError as error:
                place = f"{reference:.200}{error.json_path[1:]:.300}" if reference else f"{error.json_path:.300}"
                faults.append(f"is invalid at {place}: {error.message:.300}")
            except (RecursionError, OverflowError, TypeError, ValueError) as error:
                faults.append(f"cannot be read: {error!s:.300}")
            else:
                return
        raise _Fault(faults[0])

    def _visit(self, part: object) -> None:
        if not isinstance(part, dict):
            return
        if part.get("enum") == []:
            raise _Fault("has an empty enum, which no answer can match")
        same = [option for key in _COMBINERS if isinstance(part.get(key), list) for option in part[key]]
        reference = part.get("$ref")
        if isinstance(reference, str) and (self._for_columns or reference == "#" or reference.startswith("#/")):
            target = resolve(reference, self._root)
            if target is None:
                raise _Fault(f"has a $ref, {reference!r:.200}, that does not point at a part of the schema itself")
            self._targets.append((reference, target))
            same.append(target)
        self._same_value[id(part)] = [id(other) for other in same]
        for child in _parts_of(part):
            self._visit(child)


def _count_values(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + sum(map(_count_values, value)) if isinstance(value, list) else 1


def _parts_of(schema: dict[str, Any]) -> Iterator[object]:
    """The subschemas that describe parts of a value. Definitions count only where a reference points at them."""
    for key in ("properties", "patternProperties"):
        if isinstance(schema.get(key), dict):
            yield from schema[key].values()
    for key in (*_LISTS_OF_SCHEMAS, *_OTHER_SUBSCHEMAS):
        value = schema.get(key)
        yield from value if isinstance(value, list) else [value]


def alternatives(node: dict[str, Any]) -> list[Any]:
    options = node.get("anyOf") or node.get("oneOf") or node.get("allOf")
    return options if isinstance(options, list) else []


def resolve(reference: str, root: dict[str, Any]) -> object:
    """What a `$ref` points at, or None."""
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable

    try:
        # An opaque resource has no ids or anchors, and an empty registry fetches nothing, so only a pointer resolves.
        return Registry().resolver_with_root(Resource.opaque(root)).lookup(reference).contents
    except (Unresolvable, TypeError, ValueError):
        return None
