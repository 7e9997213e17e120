"""How an option of a job is declared. `jobs/options.py` has the options themselves."""

from dataclasses import fields, is_dataclass
from enum import StrEnum
from typing import Any, Literal, TypedDict, Unpack

from pydantic import ConfigDict, Field

# How a person types a value, where its type does not say. `pairs` are KEY=VALUE flags, and JSON on the page.
# `columns` is one column, or pairs of a name and its column.
Entry = Literal["template", "column", "columns", "job", "labels", "schema", "pairs"]


class Retry(StrEnum):
    """What a retry does with an option."""

    FIXED = "fixed"  # It has the job's value, and cannot change it.
    INHERITED = "inherited"  # It has the job's value, unless it sets another.
    RESET = "reset"  # It has the default, unless it sets another.
    ONLY = "only"  # As RESET, and a new job cannot set it.


class Limits(TypedDict, total=False):
    ge: float
    le: float
    lt: float
    min_length: int
    max_length: int
    pattern: str


class Options:
    """The base of a dataclass of options. A request with an unknown one is refused."""

    __pydantic_config__ = ConfigDict(extra="forbid")


def option(
    label: str,
    help: str,
    *,
    retry: Retry = Retry.FIXED,
    entry: Entry | None = None,
    beside: tuple[str, ...] = (),
    **limits: Unpack[Limits],
) -> object:
    """An annotation for a field. The page shows the field only when it shows one of those that `beside` names.

    Pydantic holds a request to the limits. msgspec, which loads a stored job, ignores them, so a limit may be
    tightened without making an old job unreadable.
    """
    extra: dict[str, Any] = {"x-retry": retry.value, "x-entry": entry, "x-beside": list(beside)}
    stated = {name: value for name, value in extra.items() if value}
    return Field(title=label, description=help, json_schema_extra=dict(stated), **limits)


def as_json(options: object) -> dict[str, Any]:
    """Every field of a dataclass. Unlike `asdict`, this does not copy the user's own lists and objects."""
    assert is_dataclass(options)
    values = {field.name: getattr(options, field.name) for field in fields(options)}
    return {name: _as_json(value) for name, value in values.items()}


def _as_json(value: object) -> object:
    if isinstance(value, list) and value and is_dataclass(value[0]):
        return list(map(as_json, value))
    return as_json(value) if is_dataclass(value) else value
