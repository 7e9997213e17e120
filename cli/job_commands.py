"""The commands that submit and follow jobs."""

import json
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer import Option
from typer.core import TyperCommand

from headrace.base.errors import BadRequest
from headrace.cli import display, options
from headrace.cli.connecting import connect
from headrace.cli.display import Exit

if TYPE_CHECKING:
    from headrace.cli.job_flags import JobFlags
    from headrace.client import Client, Job

app = typer.Typer()

_EXITS = {"failed": Exit.FAILED, "cancelled": Exit.STOPPED_EARLY, "expired": Exit.STOPPED_EARLY}


class JobCommand(TyperCommand):
    """A command that also has a flag for each option of a job. `context.obj` has them as the fields of a request.

    The flags are made only for the command that is run, since JobOptions is slow to import.
    """

    @cached_property
    def _flags(self) -> "JobFlags":
        from headrace.cli.job_flags import JobFlags

        return JobFlags(for_retry=self.name == "retry")

    def get_params(self, ctx: Any) -> list[Any]:
        return [*self._flags.params, *super().get_params(ctx)]

    def invoke(self, ctx: Any) -> object:
        ctx.obj = self._flags.fields({param.name: ctx.params.pop(param.name) for param in self._flags.params})
        return super().invoke(ctx)


def _report(job: "Job", as_json: bool) -> None:
    display.show(json.dumps(job.raw) if as_json else display.describe(job))


def _finish(job: "Job", as_json: bool) -> NoReturn:
    _report(job, as_json)
    if job.status == "completed" and (job.request_counts.failed or job.rows_flagged):
        raise typer.Exit(Exit.ROWS_FAILED)
    raise typer.Exit(_EXITS.get(job.status, Exit.OK))


def _watched(client: "Client", job_id: str) -> "Job":
    from headrace.cli.progress import job_progress

    with job_progress() as update:
        return client.wait(job_id, update)


def _created(client: "Client", job: "Job", watch: bool, as_json: bool) -> None:
    if watch:
        display.tell(job.id)
        _finish(_watched(client, job.id), as_json)
    print(json.dumps(job.raw) if as_json else job.id)


@app.command("submit", cls=JobCommand, help="Submit a job to a running service, and print its id.")
@app.command("run", cls=JobCommand, help="Run a job and save its results. With no HEADRACE_URL, on a private service.")
def run_or_submit(
    context: typer.Context,
    input: options.Input,
    output: Annotated[
        str | None, Option("--output", "-o", help="A .jsonl, .csv, .parquet or .xlsx file, or s3://bucket/prefix/.")
    ] = None,
    plain_csv: Annotated[
        bool, Option("--plain-csv", help="Write CSV with commas and no byte order mark, whatever the input had.")
    ] = False,
    skip_invalid_lines: options.SkipInvalid = False,
    preview: options.Preview = False,
    watch: options.Watch = False,
    config: options.Config = None,
    vllm: options.Vllm = None,
    as_json: options.AsJson = False,
) -> None:
    from headrace.cli.job_request import JobRequest
    from headrace.cli.previews import describe_preview, preview_of
    from headrace.cli.run import run, use_vllm_options

    table = dict(context.obj)
    model, priority = table.pop("model", None), table.pop("priority", 0)
    path = Path(output) if output and not output.startswith("s3://") else None
    format_name = options.output_format(path) if path else None
    if output:
        table["output"] = {"format": format_name} if path else {"uri": output}
    if plain_csv:
        table["output"] = table.get("output", {}) | {"plain_csv": True}
    request = JobRequest.of(input, model, table, priority=priority, skip_invalid=skip_invalid_lines)
    vllm_options = options.vllm_options(vllm)
    if vllm_options:
        use_vllm_options(request, vllm_options, is_submitted=context.info_name == "submit")
    if preview:
        if not request.is_table:
            raise BadRequest("--preview is for a table, which needs --prompt or --messages.")
        seen = preview_of(request, of_service=context.info_name == "submit")
        display.show(json.dumps(seen) if as_json else describe_preview(seen, request.spec()))
    elif context.info_name == "submit":
        if path:
            raise BadRequest("submit saves no file. Use `headrace results` later, or `headrace run` now.")
        request.check_for_service()
        client = connect()
        _created(client, request.submit(client), watch, as_json)
    elif output is None:
        raise typer.BadParameter("run needs somewhere to put the results.", param_hint="--output")
    else:
        job = run(request, path, format_name, vllm_options)
        if job.has_results:
            display.tell(f"Results are in {output}")
        _finish(job, as_json)


@app.command()
def jobs(
    status: Annotated[str | None, Option(help="A status, or 'active'.")] = None,
    model: Annotated[str | None, Option("--model", "-m", help="Only this model's jobs.")] = None,
    limit: Annotated[int, Option(min=1, help="The most jobs to list.")] = 20,
    as_json: options.AsJson = False,
    name: Annotated[str | None, Option(help="Any part of a job's name, in any case.")] = None,
) -> None:
    """List jobs, newest first."""
    from headrace.client.progress import progress_of

    found = list(islice(connect().jobs(status=status, model=model, name=name), limit))
    rows = [
        (job.id, display.local_time(job.created_at), job.status, job.model, (job.name or "")[:40], progress_of(job))
        for job in found
    ]
    header = ("ID", "CREATED", "STATUS", "MODEL", "NAME", "PROGRESS")
    display.show_list([job.raw for job in found], as_json, header, rows)


@app.command()
def status(job_id: options.JobId, watch: options.Watch = False, as_json: options.AsJson = False) -> None:
    """Show a job."""
    client = connect()
    _finish(_watched(client, job_id) if watch else client.job(job_id), as_json)


@app.command()
def cancel(job_id: options.JobId, as_json: options.AsJson = False) -> None:
    """Stop a job. Its finished rows are kept."""
    _report(connect().cancel(job_id), as_json)


@app.command(cls=JobCommand)
def retry(
    context: typer.Context,
    job_id: options.JobId,
    output: Annotated[str | None, Option("--output", "-o", help="A new s3://bucket/prefix/ for the result.")] = None,
    watch: options.Watch = False,
    as_json: options.AsJson = False,
    preview: Annotated[bool, Option("--preview", help="Say how many rows would run. Run nothing.")] = False,
) -> None:
    """Run a job's failed, cancelled, cut-off or doubtful rows again, into one merged result."""
    client = connect()
    changes = dict(context.obj)
    if output:
        changes["output"] = {"uri": output}
    if preview:
        seen = client.preview_retry(job_id, **changes)
        display.show(json.dumps(seen) if as_json else display.describe_retry(seen))
    else:
        _created(client, client.retry(job_id, **changes), watch, as_json)
