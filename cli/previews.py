"""`--preview`. The service that would run the job knows its model best, but a file can be read without one."""

import os
from typing import Any

from headrace.base.errors import BadRequest, HeadraceError, NoTokenizer
from headrace.base.settings import MIB, Settings, load_settings
from headrace.cli.connecting import connect
from headrace.cli.display import describe_detected
from headrace.cli.job_request import JobRequest
from headrace.cli.prompts import describe_prompts
from headrace.cli.roles import with_models
from headrace.client import Client
from headrace.client import HeadraceError as ClientError
from headrace.client.progress import duration
from headrace.jobs.options import JobOptions
from headrace.jobs.preview.reading import TokenizerInfo
from headrace.jobs.prompts.instructions import wording_for
from headrace.jobs.tables.kind import TableKind
from headrace.storage import readers

_SECONDS = 5
_MOST_UPLOADED = 256 * MIB


def preview_of(request: JobRequest, *, of_service: bool) -> dict[str, Any]:
    """Without `of_service`, only a service that HEADRACE_URL names would run the job."""
    settings = load_settings()
    if not request.is_readable_here:
        return _by_service(request, connect())
    why_here = "no service has a history of this model. On a service that has run it, a preview predicts it"
    if of_service or os.environ.get("HEADRACE_URL"):
        try:
            client = connect()
            _check_for(request, client)
        except (HeadraceError, ClientError) as error:
            why_here = f"the service was not asked. {error.message.removesuffix('.')}"
        else:
            return _by_service(request, client)
    seen = request.preview_here(settings, _SECONDS, _tokenizer(request, settings))
    seen["estimate"] |= {"seconds": None, "output_tokens": None, "time_note": f"The time is unknown, since {why_here}."}
    return seen


def _check_for(request: JobRequest, client: Client) -> None:
    model = request.fields_for(client)["model"]
    if model not in client.models():
        raise BadRequest(f"It has no model {model!r}.")
    if sum(path.stat().st_size for table in request.tables for _, path in table.files() if path) > _MOST_UPLOADED:
        raise BadRequest(f"A preview uploads no more than {_MOST_UPLOADED // MIB} MiB.")


def _by_service(request: JobRequest, client: Client) -> dict[str, Any]:
    return client.preview(input=request.path or request.input, **request.fields_for(client))


def _tokenizer(request: JobRequest, settings: Settings) -> TokenizerInfo:
    if request.model is None and len(settings.models) == 1:
        (request.model,) = settings.models
    kind = TableKind(request.spec())
    if request.model:
        return readers.to_count(with_models(settings, [request.model]), kind)
    if kind.needs_tokenizer(is_retry=False):
        raise NoTokenizer("Cutting by tokens needs the model's tokenizer. Name it with --model.")
    return TokenizerInfo()


def describe_preview(preview: dict[str, Any], options: JobOptions) -> str:
    estimate = preview["estimate"]
    lines = [describe_detected(preview["detected"]), f"Columns: {', '.join(preview['columns'])}"]
    lines += describe_prompts(preview["prompts"], is_opened=wording_for(options).opening is not None)
    if (think := preview.get("think")) is not None:
        lines.append(f"\nIf the model can think, its thinking is switched {'on' if think else 'off'}.")
    most = estimate["max_output_tokens"]
    about = "" if estimate["rows_exact"] else "About "
    cap = "no cap on" if most is None else f"at most {most:,}"
    tokens = f"about {estimate['input_tokens']:,} prompt tokens, and {cap} output tokens"
    lines.append(f"\n{about}{estimate['rows']:,} rows, {tokens}.")
    if estimate.get("rows_too_long") == 0:
        lines.append(
            f"No prompt that was counted is too long for the context of {estimate['context_tokens']:,} tokens."
        )
    if estimate.get("seconds") is not None:
        lines.append(f"Time: about {duration(estimate['seconds'])}.")
    lines += filter(None, [estimate.get("time_note"), estimate.get("tokens_note")])
    if agreement := preview.get("agreement"):
        lines.append(agreement["message"])
        if not agreement["reason"]:
            lines += [f"Of the first row, the proxy reads: {text!r:.300}" for text in agreement["texts"][:1]]
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in preview["warnings"])])
