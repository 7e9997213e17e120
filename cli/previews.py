"""`--preview`. The service that would run the job knows its model best, but a file can be read without one."""

import os
from collections.abc import Callable
from typing import Any

from headrace.base.errors import BadRequest, HeadraceError, NoTokenizer
from headrace.base.settings import MIB, Settings
from headrace.cli.job_request import JobRequest
from headrace.cli.roles import with_models
from headrace.client import Client
from headrace.jobs.preview.reading import Reader
from headrace.jobs.tables.kind import TableKind
from headrace.storage import readers

_SECONDS = 5
_MOST_UPLOADED = 256 * MIB


def previewed(
    request: JobRequest, settings: Settings, connect: Callable[[], Client], *, of_service: bool
) -> dict[str, Any]:
    """Without `of_service`, only a service that HEADRACE_URL names would run the job."""
    if not request.is_readable_here:
        return _by_service(request, connect())
    why_here = "no service has a history of this model. On a service that has run it, a preview predicts it"
    if of_service or os.environ.get("HEADRACE_URL"):
        try:
            client = connect()
            _check_for(request, client)
        except HeadraceError as error:
            why_here = f"the service was not asked. {error.message.removesuffix('.')}"
        else:
            return _by_service(request, client)
    seen = request.preview_here(settings, _SECONDS, _reader(request, settings))
    seen["estimate"] |= {"seconds": None, "output_tokens": None, "time_note": f"The time is unknown, since {why_here}."}
    return seen


def _check_for(request: JobRequest, client: Client) -> None:
    model = request.table_fields(client)["model"]
    if model not in client.models():
        raise BadRequest(f"It has no model {model!r}.")
    if request.local_bytes > _MOST_UPLOADED:
        raise BadRequest(f"A preview uploads no more than {_MOST_UPLOADED // MIB} MiB.")


def _by_service(request: JobRequest, client: Client) -> dict[str, Any]:
    with request.sent(client) as fields:
        return client.preview(**fields)


def _reader(request: JobRequest, settings: Settings) -> Reader:
    if request.model is None and len(settings.models) == 1:
        (request.model,) = settings.models
    kind = TableKind(request.spec())
    if request.model:
        return readers.to_count(with_models(settings, [request.model]), kind)
    if kind.needs_tokenizer(is_retry=False):
        raise NoTokenizer("Cutting by tokens needs the model's tokenizer. Name it with --model.")
    return Reader()
