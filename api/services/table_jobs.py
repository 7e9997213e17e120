"""Creating and previewing a table job: its options are checked, its input is found, and its row is added."""

from dataclasses import replace
from functools import partial

from headrace.api.services.review_inputs import with_reviews
from headrace.api.services.submission import (
    Repetition,
    Submission,
    check_job,
    check_proxy,
    identity_of,
    root_model,
    without_defaults,
)
from headrace.api.services.table_input import input_of, open_examples
from headrace.base.errors import BadRequest
from headrace.base.options import Retry
from headrace.jobs.job import Job
from headrace.jobs.option_info import retried_as
from headrace.jobs.options import JobOptions
from headrace.jobs.preview.reading import preview
from headrace.jobs.tables.examples import with_examples
from headrace.jobs.tables.kind import TableKind
from headrace.storage import readers
from headrace.storage.postgres import history, replicas
from headrace.storage.postgres.keys import Caller
from headrace.storage.services import Services

_PREVIEW_SECONDS = 4


def create_job(
    services: Services, caller: Caller, options: JobOptions, repetition: Repetition, input_digest: str | None
) -> Job:
    """`input_digest` replaces the input's id in the job's identity, for a caller who uploads the input each time."""
    kind = _kind(services, caller, options)
    options = kind.spec
    # Examples are known by their rows, whichever upload they came in.
    examples = options.examples and replace(options.examples, input="")
    identified = TableKind(replace(options, input=input_digest or options.input, examples=examples))
    submission = Submission(services, caller.owner, repetition, identity_of(identified.new_job(caller.owner)))
    if submission.earlier:
        return submission.earlier
    _check(services, caller, kind)
    model = readers.to_check(services.settings, kind, replicas.context_of(services.db, options.model))
    given = input_of(services, caller, options)
    if given.is_ready:
        # Most mistakes show in the first rows, and the caller should hear of them now.
        preview(given.open(), options, services.settings, 0, model)
    return submission.create(given.added_to(kind.new_job(caller.owner)))


def preview_job(services: Services, caller: Caller, options: JobOptions) -> dict[str, object]:
    db, settings = services.db, services.settings
    if not (options.prompt or options.messages or options.audio):
        options = JobOptions(input=options.input, model=options.model, read=options.read)
        return preview(input_of(services, caller, options).open(), options, settings, _PREVIEW_SECONDS / 2)
    kind = _kind(services, caller, options)
    _check(services, caller, kind)
    options = kind.spec
    model = readers.to_count(settings, kind, replicas.context_of(db, options.model))
    past = history.of_model(db, caller, options.model, settings.models[options.model].base or options.model)
    seconds = _PREVIEW_SECONDS if model.tokenizer else _PREVIEW_SECONDS / 2
    return preview(input_of(services, caller, options).open(), options, settings, seconds, model, past)


def request_of(job: Job) -> object:
    """The shortest body that would make the job again."""
    if not isinstance(job.kind, TableKind):
        raise BadRequest(f"{job.id} is a batch, whose requests are its input. Only a table job is made from options.")
    options = job.kind.spec
    unformatted = replace(options, output=replace(options.output, format=None))
    if unformatted.format == options.format:
        options = unformatted
    if isinstance(options.choices, dict):
        # The client refuses a null description, which means the same as an empty one.
        options = replace(options, choices={label: text or "" for label, text in options.choices.items()})
    examples = options.examples and replace(options.examples, rows=[])
    return without_defaults(replace(options, examples=examples, review=None), tuple(retried_as(Retry.ONLY)))


def _kind(services: Services, caller: Caller, options: JobOptions) -> TableKind:
    for name in retried_as(Retry.ONLY):
        if getattr(options, name) is not None:
            raise BadRequest(f"Only a retry takes {name}.", code="unknown_parameter", param=name)
    agreement = options.agreement
    if agreement and agreement.proxy:
        agreement = replace(agreement, proxy=root_model(services, agreement.proxy))
    options = TableKind.asked(replace(options, model=root_model(services, options.model), agreement=agreement)).spec
    options = with_reviews(services, caller, options)
    return TableKind(with_examples(options, partial(open_examples, services, caller), services.settings))


def _check(services: Services, caller: Caller, kind: TableKind) -> None:
    options = kind.spec
    check_job(services, caller, kind.new_job(caller.owner))
    check_proxy(services, options.agreement)
    if options.scored and services.settings.models[options.model].engine == "openai":
        name = "calibrate" if options.calibrate else "confidence"
        message = f"{name} needs the model's own tokens, and '{options.model}' is on a remote server."
        raise BadRequest(message, param=name)
