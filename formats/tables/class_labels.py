"""Hugging Face's class labels: numbers in the rows, and their names in the schema's metadata."""

from contextlib import suppress
from typing import Any, TypeAlias

import pyarrow as pa

from headrace.formats import jsontext

# A ClassLabel's names, or the labels of a struct's fields. Lists are left out, since `datasets` nests them two ways.
Labels: TypeAlias = list[str] | dict[str, "Labels"]


def class_labels(schema: pa.Schema) -> dict[str, Labels]:
    """The labels of each column that has any."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        return _of_fields(jsontext.parse(schema.metadata[b"huggingface"])["info"]["features"])
    return {}


def _of_fields(features: dict[str, object]) -> dict[str, Labels]:
    return {name: labels for name, feature in features.items() if (labels := _of_feature(feature))}


def _of_feature(feature: object) -> Labels:
    match feature:
        case {"_type": "ClassLabel", "names": list(names)}:
            return [str(name) for name in names]
        case {"_type": str(), "feature": item} | [item]:
            return _of_feature(item)
        case dict():
            return _of_fields(feature)
    return []


def named(value: Any, labels: Labels | None) -> Any:
    """A cell with names in place of label numbers. A number with no name, such as -1 for unknown, becomes null."""
    match value, labels:
        case list(), list() | dict():
            return [named(item, labels) for item in value]
        case dict(), dict(fields):
            return {name: named(item, fields.get(name)) for name, item in value.items()}
        case int(), list(names):
            return names[value] if 0 <= value < len(names) else None
    return value
