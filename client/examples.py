"""A job's table of examples, which is given in the same ways as its input."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from headrace.client.errors import BadRequest
from headrace.client.fields import as_json
from headrace.client.inputs import check_is_no_path, digest_of, prepare_input


@contextmanager
def prepare_fields(fields: Mapping[str, object]) -> Iterator[dict[str, object]]:
    """The fields as JSON, except that examples to upload are a Path. A frame's file is there only within the block."""
    examples = fields.get("examples")
    if examples is None:
        yield as_json(fields)
        return
    if not isinstance(examples, Mapping) or not {"input", "answer"} <= examples.keys():
        message = 'examples must be a dict with an input and an answer, such as {"input": frame, "answer": "label"}.'
        raise BadRequest(message, param="examples")
    body = as_json(with_examples_at(fields, None))
    with ExitStack() as scratch:
        try:
            check_is_no_path(examples["input"])
            source = scratch.enter_context(prepare_input(examples["input"], None))
        except BadRequest as error:
            raise BadRequest(f"In the examples: {error.message}", param="examples") from None
        yield with_examples_at(body, source.location)


def examples_path(fields: Mapping[str, Any]) -> Path | None:
    """The examples' file or folder, if they have to be uploaded."""
    location = (fields.get("examples") or {}).get("input")
    return location if isinstance(location, Path) else None


def with_examples_at(fields: Mapping[str, Any], location: Path | str | None) -> dict[str, Any]:
    return {**fields, "examples": {**fields["examples"], "input": location}}


def by_content(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields as JSON that changes when the examples' content does, wherever their file is."""
    path = examples_path(fields)
    return with_examples_at(fields, digest_of(path)) if path else dict(fields)
