"""The rules between a table job's options."""

from collections.abc import Iterable

from headrace.base.errors import BadRequest
from headrace.formats.tables.columns import loosely
from headrace.jobs.endpoints import TASKS_OF
from headrace.jobs.endpoints.params import check_params
from headrace.jobs.options import JobOptions
from headrace.jobs.schemas import check_schema
from headrace.jobs.window import window_of

# Each label is a field of every row's `scores`.
_MOST_SCORES = 1000


def check_options(spec: JobOptions) -> None:
    """Raise BadRequest for options that do not fit together, whatever the table holds."""
    _check_fields(spec)
    if not spec.names():
        raise BadRequest("The prompt has no {{ column }}, so every row would ask the same thing.", param="prompt")
    formats = [spec.params.get("response_format"), spec.params.get("structured_outputs")]
    if sum(constraint is not None for constraint in [spec.choices, spec.schema, *formats]) > 1:
        raise BadRequest("Give only one of choices, schema and a format in params.", param="choices")
    if spec.choices and len(set(spec.choices)) < len(spec.choices):
        raise BadRequest("A choice is listed twice.", param="choices")
    if spec.schema is not None:
        check_schema(spec.schema)
    check_params(spec.endpoint, spec.params)
    _check_confidence(spec)
    _check_cuts(spec)
    if spec.completion_window is not None:
        window_of(spec.completion_window)


def check_output_column(spec: JobOptions, taken: Iterable[str]) -> None:
    """Other added columns get a suffix if their name is taken, but a name that the user chose does not."""
    if spec.output_column and spec.output_column.casefold() in map(str.casefold, taken):
        message = f"The input has a column {spec.output_column!r:.100} already. Choose another output_column."
        raise BadRequest(message, param="output_column")


def _check_confidence(spec: JobOptions) -> None:
    if spec.scores and not spec.choices:
        raise BadRequest("scores gives each label's probability, so it needs choices.", param="scores")
    if spec.scores and len(spec.choices or ()) > _MOST_SCORES:
        raise BadRequest(f"scores is for up to {_MOST_SCORES:,} choices. confidence has no limit.", param="scores")
    has_confidence = "confidence" in spec.extras()
    if spec.confidence and not has_confidence:
        raise BadRequest("confidence is a probability among labels, so it needs choices.", param="confidence")
    if spec.min_confidence is not None and not has_confidence:
        message = "min_confidence needs a job that has a confidence column. Submit it again with confidence."
        raise BadRequest(message, param="min_confidence")
    if spec.min_confidence is not None and spec.samples > 1:
        raise BadRequest("min_confidence needs one answer a row, and this job has n.", param="min_confidence")


def _check_cuts(spec: JobOptions) -> None:
    truncate, chunk = spec.truncate, spec.chunk
    used = {loosely(name) for template in spec.templates().values() for name in template.names}
    for name, cut in (("truncate", truncate), ("chunk", chunk)):
        if cut and loosely(cut.column) not in used:
            raise BadRequest(f"{name} names a column that the prompt does not use.", param=f"{name}.column")
    if truncate and not (truncate.max_chars or truncate.max_tokens):
        raise BadRequest("truncate needs max_tokens or max_chars.", param="truncate")
    if chunk and chunk.overlap >= chunk.max_tokens:
        message = f"chunk.overlap ({chunk.overlap:,}) must be less than chunk.max_tokens ({chunk.max_tokens:,})"
        raise BadRequest(f"{message}, or no piece would get any further.", param="chunk.overlap")
    if chunk and truncate and loosely(chunk.column) == loosely(truncate.column):
        raise BadRequest("truncate and chunk name the same column. Give one.", param="chunk.column")


def _check_fields(spec: JobOptions) -> None:
    given = {name for name in TASKS_OF if getattr(spec, name)}
    needs, takes = spec.endpoint.table_needs, spec.endpoint.table_takes
    if extra := sorted(given - {*needs, *takes}):
        asked = " and ".join(f"a {name}" if name != "audio" else "an audio column" for name in needs)
        raise BadRequest(
            f"The task {spec.task} takes {asked}, and no {extra[0]}. That is for {TASKS_OF[extra[0]][0]}.", param="task"
        )
    if "messages" in takes and bool(spec.prompt) == bool(spec.messages):
        raise BadRequest("Give either a prompt, or the name of a messages column.", param="prompt")
    if spec.messages and spec.images:
        raise BadRequest("images go with a prompt. A column of messages names its own.", param="images")
    if not spec.messages and (lacking := [name for name in needs if name not in given]):
        raise BadRequest(f"The task {spec.task} needs the field {lacking[0]}.", param=lacking[0])
