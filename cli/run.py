"""`headrace run`: from an input to its results, resuming if it was interrupted."""

import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from headrace.base.errors import BadRequest, Misconfigured, PastXlsxLimit
from headrace.base.settings import Settings, load_settings
from headrace.cli.connecting import connect
from headrace.cli.display import tell
from headrace.cli.job_request import JobRequest
from headrace.cli.progress import job_progress, tell_above_bar
from headrace.cli.roles import ignore_interruptions, interrupt_on_sigterm, with_models, with_vllm
from headrace.client import ApiError, Client, Job
from headrace.client import HeadraceError as ClientError
from headrace.client.checkpoints import Checkpoint
from headrace.client.client import PrivateClient
from headrace.client.examples import by_content
from headrace.client.inputs import file_version
from headrace.client.private import PrivateService, ServiceFailing
from headrace.client.resuming import Limits, ResumableCall
from headrace.local.home import home
from headrace.local.stack.folders import locked, options_in_name

# A private service has already said that its model is loading.
_STARTING = ("no_worker", "loading")
# Stored folders are named by the fields in these orders, which must never change. Any other field goes last.
_BATCH_ORDER = "priority endpoint skip_invalid_lines completion_window name"
_TABLE_ORDER = (
    "priority prompt system messages task query audio images params choices schema truncate chunk confidence scores "
    "name reuse output_column max_total_tokens completion_window limit read output"
)


def use_vllm_options(request: JobRequest, vllm: Mapping[str, object], *, is_submitted: bool) -> None:
    """Put the options into this process's settings, where the preview and the private service both find them."""
    if is_submitted or request.names_a_job or os.environ.get("HEADRACE_URL"):
        raise BadRequest(
            "--vllm cannot change the engines of a running service, which this job would use. "
            "Give it to `headrace up` or `headrace worker`."
        )
    configured = load_settings()
    settings = with_vllm(_private_settings(request, configured), vllm)
    # The options are for the job's model. Its context or its GPUs would not suit the proxy.
    settings = _with_proxy(request, settings, configured)
    os.environ["HEADRACE_MODELS"] = settings.variables()["HEADRACE_MODELS"]


def run(request: JobRequest, output: Path | None, format_name: str | None, vllm: Mapping[str, object]) -> Job:
    """`output` is None where the job writes to S3 itself. `vllm` has been through `use_vllm_options`."""
    if output:
        _check_output(output, request)
    if request.names_a_job:
        connect().close()  # A private service has no earlier job, so this sets HEADRACE_URL to the one that runs.
    interrupt_on_sigterm()
    url, settings = os.environ.get("HEADRACE_URL"), load_settings()
    if request.is_table:
        request.check_here(settings)
    if url:
        request.check_for_service()
    else:
        settings = _with_proxy(request, _private_settings(request, settings), settings)
    weights = " ".join(model.adapter or model.source for model in settings.models.values())
    # The folder holds the checkpoint by which the same command finds its job, and any private service's data.
    folder = home() / "runs" / folder_name(request, output, url or weights + options_in_name(vllm))
    try:
        with (
            _checkpoint_in(folder) as checkpoint,
            connect() if url else _connect_privately(settings, folder, in_turns=bool(request.proxy)) as client,
            ResumableCall(client, checkpoint, request.limits) as call,
        ):
            job = call.resume(lambda found: tell(f"Resuming {found.id}."))
            if job is None:
                source = request.path or request.input
                job = call.submit(source, request.fields_for(client), is_batch=not request.is_table)
            with job_progress(quiet_codes=() if url else _STARTING) as show:
                job = client.wait(job, show)
            too_large = _download(client, job, output, format_name) if output and job.has_results else None
            # With the checkpoint gone, to run the command again would be to run every row again.
            ignore_interruptions()
            will_go_on = call.finish(job)
    except KeyboardInterrupt:
        meanwhile = ": the job goes on meanwhile" if url else ""
        tell(f"Interrupted. Run the same command to resume{meanwhile}.")
        raise
    except ServiceFailing as error:
        raise Misconfigured(error.fault) from None
    except ClientError as error:
        if error.code != "other_revision":
            raise
        raise Misconfigured(f"The model has changed since this job began. To start again, delete {folder}") from None
    if will_go_on:
        tell("The job stopped at its limit. Run the command again to go on, with that limit, another or none.")
    if too_large:
        raise too_large
    return job


def _check_output(output: Path, request: JobRequest) -> None:
    for role, table in zip(("input", "examples"), request.tables, strict=False):
        if table.path and output.exists() and output.samefile(table.path):
            raise BadRequest(f"The output would replace the {role}.")
        if table.path and output.resolve().is_relative_to(table.path.resolve()):
            raise BadRequest(f"The output is inside the {role} folder, where the next run would read it as a part.")
    if not os.access(output.absolute().parent, os.W_OK):
        raise BadRequest(f"Cannot write in {output.absolute().parent}.")


def _download(client: Client, job: Job, output: Path, format_name: str | None) -> PastXlsxLimit | None:
    """Results that no workbook can hold are saved as Parquet, and the error that says so is returned."""
    try:
        client.download(job, output, format_name)
    except ApiError as error:
        if error.code != PastXlsxLimit.code:
            raise
        instead = output.with_name(f"{output.name}.parquet")
        client.download(job, instead, "parquet")
        return PastXlsxLimit(f"{error.message} They are saved in {instead}")
    return None


def _private_settings(request: JobRequest, settings: Settings) -> Settings:
    """Settings that serve only the job's model, also by the name that a batch file gives it."""
    name = request.model or request.named_model
    if name is None and len(settings.models) == 1:
        (name,) = settings.models
    if name is None:
        raise BadRequest("Choose a model with --model: its name on the hub, a folder, or a name in headrace.toml.")
    settings = with_models(settings, [name])
    request.model, model = next(iter(settings.models.items()))
    if request.named_model and request.named_model not in settings.model_names():
        model.aliases.append(request.named_model)
    return settings


def _with_proxy(request: JobRequest, settings: Settings, configured: Settings) -> Settings:
    """The proxy comes first, since it is needed first."""
    if request.proxy is None:
        return settings
    return settings.model_copy(update={"models": with_models(configured, [request.proxy]).models | settings.models})


def _connect_privately(settings: Settings, folder: Path, *, in_turns: bool) -> Client:
    """A job needs its proxy and its model one after the other, so with `in_turns` each gets every device."""
    models, variables = list(settings.models), settings.variables()
    service = PrivateService(
        models, show_start=True, folder=folder, variables=variables, tell=tell_above_bar, in_turns=in_turns
    )
    client = PrivateClient(service)
    client._shows_uploads = sys.stderr.isatty()
    return client


def folder_name(request: JobRequest, output: Path | None, service: str) -> str:
    """The same command on the same input has the same name, whatever limits it may go on from."""
    source: object = request.input
    if request.path and request.path.is_dir():
        source = [(name, file_version(path)) for name, path in request.location.files() if path]
    elif request.path:
        source = file_version(request.path)
    given = by_content(request.client_fields)
    names = set(given)
    if request.limits:
        names -= set(Limits._fields)
    order = (_TABLE_ORDER if request.is_table else _BATCH_ORDER).split()
    fields = {name: given[name] for name in [*order, *sorted(names)] if name in names}
    described = [source, output and str(output.resolve()), request.model, fields, service]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:24]


@contextmanager
def _checkpoint_in(folder: Path) -> Iterator[Checkpoint]:
    """After the block, the folder is deleted unless it has a checkpoint, or another run's service is using it."""
    checkpoint = Checkpoint(folder / "job")
    stopped_marker = folder / "stopped"  # Release c24d957 kept this apart from the checkpoint.
    if stopped_marker.exists():
        checkpoint.state.stopped = checkpoint.state.job_id is not None
        checkpoint.save()
        stopped_marker.unlink()
    try:
        yield checkpoint
    finally:
        if folder.exists() and not checkpoint.path.exists():
            with suppress(Misconfigured), locked(folder):
                shutil.rmtree(folder, ignore_errors=True)
