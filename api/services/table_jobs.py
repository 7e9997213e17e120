"""Creating and previewing a table job: its options are checked, its input is found, and its row is added."""

from dataclasses import replace
from typing import Any

from headrace.api.services.submission import Repetition, Submission, check_job, identity_of, root_model
from headrace.api.services.table_input import input_of
from headrace.base.errors import BadRequest
from headrace.base.options import Retry
from headrace.jobs.job import Job
from headrace.jobs.option_info import retried_as
from headrace.jobs.options import JobOptions
from headrace.jobs.preview.forecast import History, forecast
from headrace.jobs.preview.reading import Reader, preview
from headrace.jobs.tables.kind import TableKind
from headrace.storage import readers
from headrace.storage.postgres import history, replicas
from headrace.storage.postgres.keys import Caller
from headrace.storage.services import Services

_PREVIEW_SECONDS = 4


def create_job(
    services: Services, caller: Caller, options: JobOptions, repetition: Repetition, input_digest: str | None
) -> Job:
    """`input_digest` stands for the input in telling a repeat, for a caller who uploads it afresh each time."""
    kind = _kind(services, options)
    spec = kind.spec
    identified = TableKind(replace(spec, input=input_digest or spec.input))
    submission = Submission(services, caller.owner, repetition, identity_of(identified.new_job(caller.owner)))
    if submission.earlier:
        return submission.earlier
    _check(services, caller, kind)
    reader = readers.to_check(services.settings, kind)
    given = input_of(services, caller, spec)
    if given.is_ready:
        # Most mistakes show in the first rows, and the caller should hear of them now.
        preview(given.open(), spec, services.settings, 0, reader)
    return submission.create(given.added_to(kind.new_job(caller.owner)))


def preview_job(services: Services, caller: Caller, options: JobOptions) -> dict[str, Any]:
    db, settings = services.db, services.settings
    if options.prompt or options.messages or options.audio:
        kind = _kind(services, options)
        _check(services, caller, kind)
        spec = kind.spec
        reader = readers.to_count(settings, kind, replicas.context_of(db, spec.model))
        past = history.of_model(db, caller, spec.model, settings.models[spec.model].base or spec.model)
    else:
        spec = JobOptions(input=options.input, model=options.model, read=options.read)
        reader, past = Reader(), History()
    seconds = _PREVIEW_SECONDS if reader.tokenizer else _PREVIEW_SECONDS / 2
    seen = preview(input_of(services, caller, spec).open(), spec, settings, seconds, reader)
    seen["estimate"] |= forecast(spec, seen["estimate"], past)
    return seen


def _kind(services: Services, options: JobOptions) -> TableKind:
    for name in retried_as(Retry.ONLY):
        if getattr(options, name) is not None:
            raise BadRequest(f"Only a retry takes {name}.", code="unknown_parameter", param=name)
    return TableKind.asked(replace(options, model=root_model(services, options.model)))


def _check(services: Services, caller: Caller, kind: TableKind) -> None:
    spec = kind.spec
    check_job(services, caller, kind.new_job(caller.owner))
    if spec.scored_labels and services.settings.models[spec.model].engine == "openai":
        message = f"confidence needs the model's own tokens, and '{spec.model}' is on a remote server."
        raise BadRequest(message, param="confidence")
