"""The part of a job's schema that an engine's grammar can enforce. vLLM would refuse every row for the rest."""

import re
from typing import Any

from headrace.base.errors import BadRequest

_FORMATS = {
    *("date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"),
    *("uri", "uri-reference", "uri-template", "json-pointer", "relative-json-pointer"),
}
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "propertyNames", "anyOf", "oneOf", "allOf")
# An escape or a set of characters, which is skipped, or else a word boundary, a back-reference or a look behind.
_IN_PATTERN = re.compile(r"(\\[bB1-9]|\(\?<[=!])|\\.|\[(?:\\.|[^\]\\])*+\]?", re.DOTALL)


def enforceable(node: Any, place: str = "") -> Any:
    """The schema without what is checked after the answer, or only describes. Raises BadRequest for what neither is."""
    if isinstance(node, list):
        return [enforceable(each, place) for each in node]
    if not isinstance(node, dict):
        return node
    _check(node, place)
    kept: dict[str, Any] = {}
    for keyword, value in node.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            kept[keyword] = {name: enforceable(each, f"{place}.{name}".lstrip(".")) for name, each in value.items()}
        elif keyword in _NESTED:
            kept[keyword] = enforceable(value, place)
        elif keyword == "format" and re.fullmatch(r"uuid\d", str(value)):
            kept[keyword] = "uuid"
        elif keyword != "uniqueItems" and (keyword != "format" or str(value) in _FORMATS or _is_number(node)):
            kept[keyword] = value
    return kept


def _is_number(node: dict[str, Any]) -> bool:
    return node.get("type") in ("integer", "number")


def _check(node: dict[str, Any], place: str) -> None:
    marks = filter(None, _IN_PATTERN.findall(str(node.get("pattern", ""))))
    faults = [*(f"a pattern with {mark}" for mark in marks), *node.keys() & {"contains", "minContains", "maxContains"}]
    if faults:
        what = f"The schema's property {place!r:.200}" if place else "The schema"
        raise BadRequest(f"{what} has {min(faults)}, which no grammar can hold a model to. Remove it.", param="schema")
