"""`headrace run`: from an input to its results, resuming if it was interrupted."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from headrace.base.errors import BadRequest, Misconfigured, PastXlsxLimit
from headrace.base.ids import new_id
from headrace.base.settings import Settings
from headrace.cli import display
from headrace.cli.job_request import JobRequest, limits_of
from headrace.cli.progress import job_progress
from headrace.cli.roles import with_models
from headrace.client import ApiError, Client, Job
from headrace.local.home import home, write_private

# A private service has already said that its model is loading.
_STARTING = ("no_worker", "loading")


def run(request: JobRequest, output: Path | None, format_name: str | None, settings: Settings) -> Job:
    """`output` is None where the job writes to S3 itself."""
    url = os.environ.get("HEADRACE_URL")
    if request.is_table and request.is_readable_here:
        request.preview_here(settings, 0)
    if url:
        request.check_for_service()
    else:
        settings = _private_settings(request, settings)
    folder = home() / "runs" / _fingerprint(request, output, url or _weights(settings))

    def finish(client: Client, each_poll: Callable[[Job], None]) -> Job:
        job = _resumed(client, folder, request) or request.submit(client)
        (folder / "stopped").unlink(missing_ok=True)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        write_private(folder / "job", job.id)
        with job_progress(untold=() if url else _STARTING) as update:

            def poll(job: Job) -> None:
                update(job)
                each_poll(job)

            job = client.wait(job.id, poll)
        if output and job.has_results:
            _download(client, job, output, format_name)
        return job

    try:
        if url:
            with Client() as client:
                job = finish(client, lambda _: None)
        else:
            job = _privately(settings, folder, finish)
    except KeyboardInterrupt:
        meanwhile = ": the job goes on meanwhile" if url else ""
        display.tell(f"Interrupted. Run the same command to resume{meanwhile}.")
        raise
    except PastXlsxLimit:
        shutil.rmtree(folder, ignore_errors=True)  # The results are saved.
        raise
    except BaseException:
        if not (folder / "job").exists() and folder.exists() and not _is_locked(folder):
            shutil.rmtree(folder, ignore_errors=True)
        raise
    if job.status == "expired" and job.has_results and request.can_go_on:
        # A private service ends with this command, so nothing else could retry the job.
        (folder / "stopped").touch()
        display.tell("The job stopped at its limit. Run the command again to go on, with that limit, another or none.")
    else:
        shutil.rmtree(folder, ignore_errors=True)
    return job


def _download(client: Client, job: Job, output: Path, format_name: str | None) -> None:
    try:
        client.download(job.id, output, format_name)
    except ApiError as error:
        if error.code != PastXlsxLimit.code:
            raise
        # A private service ends with this command, and its answers must not.
        instead = output.with_name(f"{output.name}.parquet")
        client.download(job.id, instead, "parquet")
        raise PastXlsxLimit(f"{error.message} They are saved in {instead}") from None


def _is_locked(folder: Path) -> bool:
    from headrace.local.stack.stack import locked

    with suppress(Misconfigured), locked(folder):
        return False
    return True


def _privately(settings: Settings, folder: Path, finish: Callable[[Client, Callable[[Job], None]], Job]) -> Job:
    from headrace.local.stack.apart import running_apart

    def supervise() -> None:
        stack.supervise(display.tell)
        if process := stack.hopeless():
            raise Misconfigured(f"{process.name} keeps ending. The end of {process.log}:\n{process.last_words()}")

    # Ids rise with time, so a lower one is a worker of an earlier run.
    began = new_id("worker_")
    # It is this thread that starts the api again, so it must do so while the client waits.
    with (
        running_apart(settings, folder, display.tell) as stack,
        Client(stack.url, stack.api_key, on_outage=supervise) as client,
    ):

        def each_poll(job: Job) -> None:
            supervise()
            if job.waiting_code == "other_revision":
                raise Misconfigured(f"The model has changed since this job began. To start again, delete {folder}")
            if job.waiting_code == "load_failed":
                # An earlier run's failure may have been mended since.
                workers = client.request("GET", "/workers")["data"]
                states = [seat["state"] for each in workers if each["id"] > began for seat in each["models"].values()]
                if "failed" in states:
                    if not job.request_counts.completed:
                        (folder / "job").unlink()  # There is nothing to resume.
                    raise Misconfigured(f"{job.waiting_reason}\nThe worker's log:\n{stack.processes[-1].errors()}")
            else:
                for line in stack.news():
                    display.tell(line)

        return finish(client, each_poll)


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


def _weights(settings: Settings) -> str:
    return " ".join(model.adapter or model.source for model in settings.models.values())


def _fingerprint(request: JobRequest, output: Path | None, service: str) -> str:
    source: object = request.input
    if request.path and request.path.is_dir():
        source = [(name, _version(path)) for name, path in request.files() if path]
    elif request.path:
        source = _version(request.path)
    fields = {name: value for name, value in request.fields.items() if name not in request.limits}
    described = [source, output and str(output.resolve()), request.model, fields, service]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:24]


def _version(path: Path) -> tuple[str, int, int]:
    stat = path.stat()
    return str(path.resolve()), stat.st_size, stat.st_mtime_ns


def _resumed(client: Client, folder: Path, request: JobRequest) -> Job | None:
    try:
        job = client.job((folder / "job").read_text())
    except FileNotFoundError:
        return None
    except ApiError as error:
        if error.status == 404:
            return None
        raise
    if job.status in ("cancelling", "cancelled", "failed"):
        return None
    display.tell(f"Resuming {job.id}.")
    needs_retry = request.can_go_on and ((folder / "stopped").exists() or limits_of(job) != request.limits)
    if job.status in ("finalizing", "completed") or not needs_retry:
        return job
    if not job.ended:
        job = client.wait(client.cancel(job.id).id)
    # The command says all that holds now, so the job's own budget is not kept.
    limits: dict[str, Any] = {"max_total_tokens": 0} | request.limits
    return client.retry(job.id, **limits) if job.has_results else None
