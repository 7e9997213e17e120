"""The options as plain data, for what is built from them: the flags, the page's form and the manual's table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

from pydantic import TypeAdapter

from headrace.base.options import Entry, Retry
from headrace.jobs.endpoints import TASKS_OF
from headrace.jobs.endpoints.params import SamplingParams
from headrace.jobs.options import JobOptions

_JsonSchema = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class OptionInfo:
    name: str
    label: str
    help: str
    type: Literal["string", "integer", "number", "boolean", "array", "object"]
    entry: Entry | None
    # The only values that it may have, if it has few.
    values: list[str] | None
    required: bool
    default: str | float | bool | None
    # The bounds of a number, or of the length of a text or a list.
    least: int | float | None
    most: int | float | None
    retry: Retry
    # It has an effect only with one of these options, if any are named.
    beside: list[str]
    # The only tasks that take it, if not all do.
    tasks: list[str] | None = None
    # An object's own options.
    parts: list["OptionInfo"]


def describe_options() -> list[OptionInfo]:
    """The fields of JobOptions, in their order. The parts of `params` are only its commonest settings."""
    described = []
    for info in _describe(JobOptions):
        parts = _describe(SamplingParams) if info.name == "params" else info.parts
        described.append(replace(info, tasks=TASKS_OF.get(info.name), parts=parts))
    return described


@cache
def _describe(options: type) -> list[OptionInfo]:
    schema = TypeAdapter(options).json_schema()
    return list(_parts(schema, schema.get("$defs", {})))


def _parts(schema: _JsonSchema, definitions: dict[str, _JsonSchema]) -> Iterator[OptionInfo]:
    for name, field in schema.get("properties", {}).items():
        if "x-retry" not in field:
            continue
        # An optional field's first type is its own, and the last is null.
        value = field.get("anyOf", [field])[0]
        if "$ref" in value:
            value = definitions[value["$ref"].rpartition("/")[2]]
        yield OptionInfo(
            name=name,
            # Pydantic leaves out a title that the field's type has already.
            label=field.get("title") or value["title"],
            help=field["description"],
            type=value["type"],
            entry=field.get("x-entry"),
            values=value.get("enum"),
            required=name in schema.get("required", ()),
            default=None if value["type"] == "object" else field.get("default"),
            least=value.get("minimum"),
            most=value.get("maximum") or value.get("maxItems") or value.get("maxLength"),
            retry=Retry(field["x-retry"]),
            beside=field.get("x-beside", []),
            parts=list(_parts(value, definitions)),
        )


def retried_as(*retries: Retry) -> list[str]:
    """The names of the options that a retry treats in any of these ways."""
    return [info.name for info in _describe(JobOptions) if info.retry in retries]
