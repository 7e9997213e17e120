"""What a caller may give as a job's input and fields, and how the fields become JSON."""

import json
import os
from collections.abc import Mapping
from typing import Protocol, TypeAlias

from headrace.base.errors import BadRequest
from headrace.client.connection import ApiError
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


def only_model(listed: list[dict[str, str]]) -> str:
    """The model that a job means if it names none. `listed` has aliases too."""
    names = [model["id"] for model in listed]
    models = list({model.get("root", model["id"]) for model in listed})
    if len(models) != 1:
        # The service would refuse the job too, but only after the upload.
        error = ApiError(f"Choose a model with model=. This service has: {', '.join(names) or 'none'}.")
        error.status, error.code, error.param = BadRequest.status, BadRequest.code, "model"
        raise error
    return models[0]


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
