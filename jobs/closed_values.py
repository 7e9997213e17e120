"""What a JSON Schema allows for each property. One that allows only a few values can have a confidence, or labels."""

from typing import Any, NamedTuple

from headrace.jobs.schemas import MAX_DEPTH, alternatives, resolve

_VALUES_OF_TYPE: dict[str, list[object]] = {"boolean": [True, False], "null": [None]}


class Allowed(NamedTuple):
    # Every value that fits, or None if they cannot be listed.
    values: list[object] | None
    # The same for the items, if the property is a list.
    items: list[object] | None
    takes_null: bool


class _Unlisted:
    """Stands for all the values of a type, such as every string. With no type, it stands for any value."""

    def __init__(self, kind: object = None, items: object = None) -> None:
        self.kind = kind
        self.items = items


def closed_values(schema: dict[str, Any]) -> list[tuple[str | None, list[object]]]:
    """Each enum or boolean property of a checked schema, with its values. None names a whole schema that is one."""
    return [(name, each.values) for name, each in allowed(schema).items() if each.values and len(each.values) > 1]


def allowed(schema: dict[str, Any]) -> dict[str | None, Allowed]:
    """By property, or by None for a schema that has no properties."""
    known: dict[int, list[object]] = {}
    found = {}
    for name, part in (_properties(schema) or {None: schema}).items():
        values = _values_of(part, schema, known)
        unlisted = [value for value in values if isinstance(value, _Unlisted)]
        is_list = len(unlisted) == 1 and unlisted[0].kind == "array"
        items = _values_of(unlisted[0].items, schema, known) if is_list else []
        takes_null = None in values or any(value.kind is None for value in unlisted)
        found[name] = Allowed(_listed(values), _listed(items), takes_null)
    return found


def _listed(values: list[object]) -> list[object] | None:
    return None if not values or any(isinstance(value, _Unlisted) for value in values) else values


def _properties(schema: dict[str, Any]) -> dict[Any, object] | None:
    """The object may stand behind a `$ref`, or be the only option beside null."""
    node: Any = schema
    for _ in range(MAX_DEPTH):
        if not isinstance(node, dict):
            return None
        if isinstance(node.get("properties"), dict):
            return dict(node["properties"])
        options = [option for option in alternatives(node) if option != {"type": "null"}]
        if isinstance(node.get("$ref"), str):
            node = resolve(node["$ref"], schema)
        else:
            node = options[0] if len(options) == 1 else None
    return None


def _values_of(part: object, root: dict[str, Any], known: dict[int, list[object]], depth: int = 0) -> list[object]:
    """`known` keeps shared definitions from multiplying."""
    if not isinstance(part, dict) or depth > MAX_DEPTH:
        return [_Unlisted()]
    if id(part) not in known:
        known[id(part)] = [_Unlisted()]  # A definition may refer to itself.
        kinds = part["type"] if isinstance(part.get("type"), list) else [part.get("type")]
        if isinstance(part.get("$ref"), str):
            groups = [_values_of(resolve(part["$ref"], root), root, known, depth + 1)]
        elif isinstance(part.get("enum"), list):
            groups = [part["enum"]]
        elif "const" in part:
            groups = [[part["const"]]]
        elif options := alternatives(part):
            groups = [_values_of(option, root, known, depth + 1) for option in options]
        else:
            groups = [_VALUES_OF_TYPE.get(str(kind), [_Unlisted(kind, part.get("items"))]) for kind in kinds]
        known[id(part)] = list({repr(value): value for group in groups for value in group}.values())
    return known[id(part)]
