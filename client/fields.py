"""What a caller may give as a job's input and fields, and how the fields become JSON."""

import json
import os
from collections.abc import Mapping
from typing import Protocol, TypeAlias

from headrace.client.errors import BadRequest
from headrace.client.job import Job
from headrace.client.schemas import schema_of

# An input that is no frame: a job's results, an id or an address, or a file or a folder on this machine.
Reference: TypeAlias = Job | str | os.PathLike[str]

# What each library's missing value prints as, and what users call it. Knowing them by type would import pandas.
_MISSING = {"None": "None", "nan": "NaN", "<NA>": "pd.NA", "NaT": "NaT"}


class NativeFrame(Protocol):
    """A pandas or Polars frame, or a pyarrow Table or RecordBatch."""

    @property
    def columns(self) -> object: ...


def as_json(fields: Mapping[str, object]) -> dict[str, object]:
    """What is JSON already stays as it is, so that a field that this client does not know still arrives."""
    return {name: _value(name, value) for name, value in fields.items()}


def _value(name: str, value: object) -> object:
    if name == "schema" and hasattr(value, "model_json_schema"):
        value = schema_of(value)
    try:
        if name == "choices":
            _check_none_missing(value)
        return json.loads(json.dumps(value, default=_plain, allow_nan=False))
    except (TypeError, ValueError) as error:
        wanted = "a JSON Schema or a Pydantic class" if name == "schema" else "JSON"
        raise BadRequest(f"The field {name} must be {wanted}: {error}.", param=name) from None


def _check_none_missing(choices: object) -> None:
    """A column's unique values include its empty cells. As a key, JSON would make a label of one."""
    if not isinstance(choices, str | list | tuple | Mapping | None):
        choices = _plain(choices)
    if not isinstance(choices, list | tuple | Mapping):
        return
    for number, label in enumerate(choices, 1):
        if missing := _missing(label):
            message = f"Label {number:,} of choices is {missing}, a missing value. Leave it out, as dropna() does."
            raise BadRequest(message, param="choices")
        if isinstance(choices, Mapping) and (missing := _missing(choices[label])):
            message = f'In choices, the description of {label!r:.80} is {missing}, a missing value. For none, give "".'
            raise BadRequest(message, param="choices")


def _missing(value: object) -> str | None:
    return None if isinstance(value, str) else _MISSING.get(str(value))


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Job):
        return value.id
    # The arrays of NumPy, pandas, Polars and Arrow, as in choices=frame["label"].unique().
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "to_list"):
        return value.to_list()
    if hasattr(value, "to_pylist"):
        return value.to_pylist()
    raise TypeError(f"it holds {value!r:.80}")
