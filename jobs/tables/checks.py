"""The rules between a table job's options."""

from collections.abc import Iterable

from headrace.base.errors import BadRequest
from headrace.formats.tables.columns import loosely
from headrace.jobs.endpoints import TASKS_OF, thinking
from headrace.jobs.endpoints.params import check_params
from headrace.jobs.options import JobOptions
from headrace.jobs.prompts.grammar import enforceable
from headrace.jobs.quality.parts import Parts
from headrace.jobs.schemas import check_schema
from headrace.jobs.window import window_of

# Each label is a field of every row's `scores`.
_MOST_SCORES = 1000


def check_options(options: JobOptions) -> None:
    """Raise BadRequest for options that do not fit together, whatever the table holds."""
    _check_fields(options)
    if not options.names():
        raise BadRequest("The prompt has no {{ column }}, so every row would ask the same thing.", param="prompt")
    formats = [options.params.get("response_format"), options.params.get("structured_outputs")]
    if sum(constraint is not None for constraint in [options.choices, options.schema, *formats]) > 1:
        raise BadRequest("Give only one of choices, schema and a format in params.", param="choices")
    if options.choices and len(set(options.choices)) < len(options.choices):
        raise BadRequest("A choice is listed twice.", param="choices")
    if options.schema is not None:
        check_schema(options.schema)
        enforceable(options.schema)
    if options.examples and options.images:
        raise BadRequest("examples are text, so they cannot go with images.", param="examples")
    if options.seed and not (options.sample or options.agreement):
        message = "seed chooses the rows of a sample or an audit, so it needs sample or agreement."
        advice = f"For the model's seed, give params.seed, or --param seed={options.seed}."
        raise BadRequest(f"{message} {advice}", param="seed")
    check_params(options.endpoint, options.params)
    _check_vote(options)
    _check_gold(options)
    _check_agreement(options)
    _check_confidence(options)
    _check_thinking(options)
    _check_cuts(options)
    if options.completion_window is not None:
        window_of(options.completion_window)


def check_output_column(options: JobOptions, taken: Iterable[str]) -> None:
    """Other added columns get a suffix if their name is taken, but a name that the user chose does not."""
    if options.output_column and options.output_column.casefold() in map(str.casefold, taken):
        message = f"The input has a column {options.output_column!r:.100} already. Choose another output_column."
        raise BadRequest(message, param="output_column")


def _check_vote(options: JobOptions) -> None:
    if options.vote and options.samples == 1:
        raise BadRequest("vote chooses among a row's samples, so it needs params.n, such as -n 5.", param="vote")
    for name in ("scores", "calibrate"):
        if options.vote and getattr(options, name):
            raise BadRequest(f"{name} uses the model's probabilities, and vote its samples. Give one.", param="vote")


def _check_gold(options: JobOptions) -> None:
    for name in ("calibrate", "gold_only"):
        if getattr(options, name) and not options.gold:
            raise BadRequest(f"{name} needs gold, the column of right answers.", param=name)
    if options.calibrate and not 2 <= len(options.labels) <= _MOST_SCORES:
        raise BadRequest(f"calibrate needs choices, from 2 to {_MOST_SCORES:,} of them.", param="calibrate")
    if options.calibrate and options.chunk:
        raise BadRequest(
            "calibrate cannot go with chunk, since a row's pieces are not separate evidence.", param="calibrate"
        )
    if options.gold and options.has_several_answers:
        raise BadRequest("gold scores one answer a row. With n, set vote, and the commonest is scored.", param="gold")
    if isinstance(options.gold, dict):
        properties = [part.name for part in Parts(options) if part.name is not None]
        if not properties:
            raise BadRequest("Without a schema that has properties, gold is the name of one column.", param="gold")
        for name in options.gold:
            if name not in properties:
                message = f"gold names {name!r:.100}, which is not a property of the schema: {properties!s:.400}."
                raise BadRequest(message, param="gold")


def _check_agreement(options: JobOptions) -> None:
    agreement = options.agreement
    if agreement is None:
        return
    if not 2 <= len(options.labels) <= _MOST_SCORES:
        raise BadRequest(f"agreement needs choices, from 2 to {_MOST_SCORES:,} of them.", param="agreement")
    if agreement.proxy is None and agreement.target < 1:
        message = "agreement needs a proxy: an embedding model, such as sentence-transformers/all-MiniLM-L6-v2."
        raise BadRequest(message, param="agreement.proxy")
    if agreement.proxy == options.model:
        raise BadRequest("The proxy must be an embedding model, and not the job's own.", param="agreement.proxy")
    conflicts = {
        "images": (options.images, "the proxy reads only text"),
        "n": (options.samples > 1, "the proxy gives one answer a row"),
        "calibrate": (options.calibrate, "that would change the labels that the proxy was audited against"),
    }
    for name, (is_given, reason) in conflicts.items():
        if is_given:
            raise BadRequest(f"agreement cannot go with {name}, since {reason}.", param="agreement")


def _check_confidence(options: JobOptions) -> None:
    if options.scores and not options.choices:
        raise BadRequest("scores gives each label's probability, so it needs choices.", param="scores")
    if options.scores and len(options.choices or ()) > _MOST_SCORES:
        raise BadRequest(f"scores is for up to {_MOST_SCORES:,} choices. confidence has no limit.", param="scores")
    has_confidence = "confidence" in options.extras()
    if options.confidence and not has_confidence:
        needs = "choices, or a schema with an enum or a boolean property"
        raise BadRequest(f"confidence is a probability among labels, so it needs {needs}.", param="confidence")
    if options.min_confidence is not None and not has_confidence:
        message = "min_confidence needs a job that has a confidence column. Submit it again with confidence."
        raise BadRequest(message, param="min_confidence")
    if options.min_confidence is not None and options.has_several_answers:
        raise BadRequest(
            "min_confidence needs one answer a row, and this job has n without vote.", param="min_confidence"
        )


def _check_thinking(options: JobOptions) -> None:
    switch = thinking.switch_in(options.params)
    # An effort or a budget says how much to think, so it goes with `think`.
    is_amount = switch in ("reasoning_effort", "thinking_token_budget") and options.params[switch] != "none"
    if switch and options.think is not None and not (options.think and is_amount):
        raise BadRequest(f"think and params.{switch} both switch thinking. Give one.", param="think")
    if options.think and options.scored:
        reason = "A label's probability is read from the prompt alone"
        raise BadRequest(f"{reason}, so confidence, scores and calibrate cannot go with think.", param="think")


def _check_cuts(options: JobOptions) -> None:
    truncate, chunk = options.truncate, options.chunk
    templates = options.templates().values()
    used = {loosely(name) for template in templates for name in template.names}
    # The table may have a column that is spelled as an expression is.
    spelled = {loosely(text) for template in templates for text in template.expressions}
    for name, cut in (("truncate", truncate), ("chunk", chunk)):
        if cut and loosely(cut.column) not in used | spelled:
            raise BadRequest(f"{name} names a column that the prompt does not use.", param=f"{name}.column")
    if chunk and chunk.max_tokens:
        check_overlap(chunk.overlap, chunk.max_tokens)
    if chunk and truncate and loosely(chunk.column) == loosely(truncate.column):
        raise BadRequest("truncate and chunk name the same column. Give one.", param="chunk.column")
    if options.fits_context and (options.images or options.audio):
        message = "The tokens of images and sounds cannot be counted, so truncate and chunk need max_tokens."
        raise BadRequest(message, param="truncate" if truncate else "chunk")
    if chunk and not chunk.max_tokens and (len(used) > 1 or options.messages):
        message = "The prompt uses other columns too, so the room for a piece differs by row. Give chunk.max_tokens."
        raise BadRequest(message, param="chunk.max_tokens")
    if chunk and not chunk.max_tokens and any(template.program for template in templates):
        message = "The prompt has tags or filters, so the room for a piece may differ by row. Give chunk.max_tokens."
        raise BadRequest(message, param="chunk.max_tokens")


def check_overlap(overlap: int, max_tokens: int) -> None:
    if overlap >= max_tokens:
        message = f"chunk.overlap ({overlap:,}) must be less than chunk.max_tokens ({max_tokens:,})"
        raise BadRequest(f"{message}, or no piece would get any further.", param="chunk.overlap")


def _check_fields(options: JobOptions) -> None:
    given = {name for name in TASKS_OF if getattr(options, name) or getattr(options, name) is False}
    needs, takes = options.endpoint.table_needs, options.endpoint.table_takes
    extra = min(given - {*needs, *takes}, default=None)
    if extra:
        asked = " and ".join("an audio column" if name == "audio" else f"a {name}" for name in needs)
        message = f"The task {options.task} takes {asked}, and no {extra}. That is for {TASKS_OF[extra][0]}."
        raise BadRequest(message, param="task")
    if "messages" in takes and bool(options.prompt) == bool(options.messages):
        raise BadRequest("Give either a prompt, or the name of a messages column.", param="prompt")
    if options.messages and options.images:
        raise BadRequest("images go with a prompt. A column of messages names its own.", param="images")
    lacking = [name for name in needs if name not in given]
    if lacking and not options.messages:
        raise BadRequest(f"The task {options.task} needs the field {lacking[0]}.", param=lacking[0])
