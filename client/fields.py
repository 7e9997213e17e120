"""What a caller may give as a job's input and fields, and how the fields become JSON."""

import json
import os
from collections.abc import Mapping
from typing import Protocol, TypeAlias

from headrace.base.errors import BadRequest
from headrace.client.job import Job

# An input that is no frame: a job's results, an id or an address, or a file or a folder on this machine.
Reference: TypeAlias = Job | str | os.PathLike[str]


class NativeFrame(Protocol):
    """A pandas or Polars frame, or a pyarrow Table or RecordBatch."""

    @property
    def columns(self) -> object: ...


def as_json(fields: Mapping[str, object]) -> dict[str, object]:
    """What is JSON already stays as it is, so that a field that this client does not know still arrives."""
    return {name: _value(name, value) for name, value in fields.items()}


def _value(name: str, value: object) -> object:
    if name == "schema" and hasattr(value, "model_json_schema"):
        value = value.model_json_schema()
    try:
        return json.loads(json.dumps(value, default=_plain))
    except (TypeError, ValueError) as error:
        wanted = "a JSON Schema or a Pydantic class" if name == "schema" else "JSON"
        raise BadRequest(f"The field {name} must be {wanted}: {error}.", param=name) from None


def _plain(value: object) -> object:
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
