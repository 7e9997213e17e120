"""A job's fields as JSON, from what is natural to write in Python."""

import json
from typing import Any

from headrace.base.errors import BadRequest
from headrace.client.connection import ApiError
from headrace.client.job import Job


def as_json(fields: dict[str, Any]) -> dict[str, Any]:
    """What is JSON already stays as it is, so that a field that this client does not know still arrives."""
    return {name: _value(name, value) for name, value in fields.items()}


def only_model(listed: list[dict[str, str]]) -> str:
    """The model that a job means if it names none. `listed` has aliases too."""
    names = [model["id"] for model in listed]
    models = list({model.get("root", model["id"]) for model in listed})
    if len(models) != 1:
        # The service would refuse it too, but only after the upload.
        error = ApiError(f"Choose a model with model=. This service has: {', '.join(names) or 'none'}.")
        error.status, error.code, error.param = BadRequest.status, BadRequest.code, "model"
        raise error
    return models[0]


def _value(name: str, value: Any) -> Any:
    if name == "schema" and hasattr(value, "model_json_schema"):
        value = value.model_json_schema()
    try:
        return json.loads(json.dumps(value, default=_plain))
    except (TypeError, ValueError) as error:
        wanted = "a JSON Schema or a Pydantic class" if name == "schema" else "JSON"
        raise BadRequest(f"The field {name} must be {wanted}: {error}.", param=name) from None


def _plain(value: Any) -> Any:
    if isinstance(value, Job):
        return value.id
    # As in choices=frame["label"].unique().
    for method in ("tolist", "to_list", "to_pylist"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"it holds {value!r:.80}")
