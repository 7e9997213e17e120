"""Hugging Face's class labels: numbers in the rows, and their names in the schema's metadata."""

from contextlib import suppress
from typing import Any, TypeAlias

from headrace.formats import jsontext

# A label's names, or those of an object's fields. Lists are not marked, since the library has nested them two ways.
Labels: TypeAlias = list[str] | dict[str, "Labels"]


def class_labels(schema: Any) -> dict[str, Labels]:
    """By column, for those that hold any."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        return _of_fields(jsontext.parse(schema.metadata[b"huggingface"])["info"]["features"])
    return {}


def _of_fields(features: dict[str, Any]) -> dict[str, Labels]:
    return {name: labels for name, feature in features.items() if (labels := _of_feature(feature))}


def _of_feature(feature: Any) -> Labels:
    match feature:
        case {"_type": "ClassLabel", "names": list(names)}:
            return [str(name) for name in names]
        case {"_type": str(), "feature": item} | [item]:
            return _of_feature(item)
        case dict():
            return _of_fields(feature)
    return []


def named(value: Any, labels: Labels | None) -> Any:
    """A cell with its labels' names. One that has none, such as -1 for unknown, is null."""
    match value, labels:
        case list(), list() | dict():
            return [named(item, labels) for item in value]
        case dict(), dict(fields):
            return {name: named(item, fields.get(name)) for name, item in value.items()}
        case int(), list(names):
            return names[value] if 0 <= value < len(names) else None
    return value
