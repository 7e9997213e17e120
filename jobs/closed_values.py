"""The parts of a JSON Schema that allow only a few values, and so can have a confidence."""

from typing import Any

from headrace.jobs.schemas import MAX_DEPTH, resolve

_VALUES_OF_TYPE: dict[str, list[object]] = {"boolean": [True, False], "null": [None]}


def closed_values(schema: dict[str, Any]) -> list[tuple[str | None, list[object]]]:
    """Each enum or boolean property of a checked schema, with its values. None names a whole schema that is one."""
    root: Any = schema
    while isinstance(root, dict) and "properties" not in root and isinstance(root.get("$ref"), str):
        root = resolve(root["$ref"], schema)
    properties = root.get("properties") if isinstance(root, dict) else None
    parts: dict[Any, object] = properties if properties and isinstance(properties, dict) else {None: schema}
    known: dict[int, list[object] | None] = {}
    found = ((name, _values_of(part, schema, known)) for name, part in parts.items())
    return [(name, values) for name, values in found if values and len(values) > 1]


def _values_of(
    part: object, root: dict[str, Any], known: dict[int, list[object] | None], depth: int = 0
) -> list[object] | None:
    """Every value that fits, or None if they cannot be listed. `known` keeps shared definitions from multiplying."""
    if not isinstance(part, dict) or depth > MAX_DEPTH:
        return None
    if id(part) not in known:
        options = part.get("anyOf") or part.get("oneOf") or part.get("allOf")
        kinds = part["type"] if isinstance(part.get("type"), list) else [part.get("type")]
        groups: list[list[object] | None]
        if isinstance(part.get("$ref"), str):
            groups = [_values_of(resolve(part["$ref"], root), root, known, depth + 1)]
        elif isinstance(part.get("enum"), list) or "const" in part:
            groups = [part.get("enum") or [part["const"]]]
        elif isinstance(options, list):
            groups = [_values_of(option, root, known, depth + 1) for option in options]
        else:
            groups = [_VALUES_OF_TYPE.get(str(kind)) for kind in kinds]
        distinct = {repr(value): value for group in groups for value in group or ()}
        known[id(part)] = list(distinct.values()) if all(groups) else None
    return known[id(part)]
