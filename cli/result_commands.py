"""The commands that read and delete what the service stores: results, files and usage."""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.filesize import decimal
from typer import Argument, Option

from headrace.base.errors import BadRequest
from headrace.cli import display, options
from headrace.cli.connecting import connect

app = typer.Typer()


@app.command()
def results(
    job_id: options.JobId,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A .jsonl, .csv, .parquet or .xlsx file. Default: JSONL on stdout."),
    ] = None,
    partial: Annotated[bool, Option("--partial", help="The rows finished so far, as JSONL, in no set order.")] = False,
    as_json: Annotated[bool, Option("--json", hidden=True)] = False,
    error: Annotated[
        str | None, Option(metavar="OUTCOME", help="Only these rows: a code such as cut_off, or any, flawed or whole.")
    ] = None,
    label: Annotated[str | None, Option(help="Only the rows with this label.")] = None,
    confidence_from: Annotated[float | None, Option(help="Only the rows with this confidence or more.")] = None,
    confidence_below: Annotated[float | None, Option(help="Only the rows with less confidence than this.")] = None,
    wrong: Annotated[bool, Option("--wrong", help="Only the scored rows that are wrong.")] = False,
    gold: Annotated[
        str | None, Option(metavar="LABEL", help="Only the rows with this gold. With --label, one confusion.")
    ] = None,
    property: Annotated[
        str | None, Option(metavar="NAME", help="The schema's property that --wrong, --gold and --label are of.")
    ] = None,
) -> None:
    """Download a job's results. As JSONL, a filter gives its rows as --partial does."""
    client, format_name = connect(), options.output_format(output) if output else "jsonl"
    job = client.job(job_id)
    filters: dict[str, Any] = {"error": error, "label": label}
    filters |= {"confidence_from": confidence_from, "confidence_below": confidence_below}
    filters |= {"correct": False if wrong else None, "gold": gold, "property": property}
    is_filtered = any(value is not None for value in filters.values())
    if partial and format_name != "jsonl":
        raise BadRequest("Partial results are JSONL. Name the output with .jsonl.")
    if partial or (is_filtered and format_name == "jsonl"):
        lines = (json.dumps(row) + "\n" for row in client.rows(job_id, **filters))
        if output:
            with output.open("w") as file:
                file.writelines(lines)
        else:
            sys.stdout.writelines(lines)
    elif not job.ended:
        raise BadRequest(f"The job is {job.status}. Add --partial for the rows so far, or wait with `status --watch`.")
    elif output:
        client.download(job_id, output, format_name, **filters)
    else:
        _print_download(lambda path: client.download(job_id, path, format_name))


def _print_download(download: Callable[[Path], None]) -> None:
    """Through a file, so that a download that starts again prints no row twice."""
    with tempfile.TemporaryDirectory() as folder:
        download(Path(folder, "results"))
        with Path(folder, "results").open("rb") as saved:
            shutil.copyfileobj(saved, sys.stdout.buffer)


@app.command()
def summary(job_id: options.JobId, as_json: options.AsJson = False) -> None:
    """Count an ended job's rows by outcome, by label and by confidence, and show its score."""
    counted = connect().summary(job_id)
    display.show(json.dumps(counted) if as_json else display.describe_summary(counted))


@app.command()
def compare(
    a: Annotated[str, Argument(metavar="A", help="A table job's id.")],
    b: Annotated[str, Argument(metavar="B", help="Another job on the same input.")],
    rows: Annotated[bool, Option("--rows", help="Print the rows that differ as JSONL, and nothing else.")] = False,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Save the rows that differ in a .jsonl, .csv, .parquet or .xlsx file."),
    ] = None,
    change: Annotated[str | None, Option(metavar="fixed|broken", help="Print or save only these rows.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Say how often two ended jobs agree, and with gold, whether B is better than A."""
    client = connect()
    if output:
        client.download_differences(a, b, output, options.output_format(output), change=change)
        display.tell(f"The rows that differ are in {output}")
    if rows:
        _print_download(lambda path: client.download_differences(a, b, path, change=change))
    else:
        compared = client.compare(a, b)
        display.show(json.dumps(compared) if as_json else compared["message"].replace(". ", ".\n"))


@app.command()
def storage(as_json: options.AsJson = False) -> None:
    """Show how much you store. An admin sees every owner."""
    owners = connect().storage()
    rows = [
        (
            each["owner"],
            f"{each['files']:,} ({decimal(each['file_bytes'])})",
            f"{each['jobs']:,} ({decimal(each['job_bytes'])})",
            decimal(each["bytes"]),
            decimal(each["max_stored_bytes"]),
        )
        for each in owners
    ]
    display.show_list(owners, as_json, ("OWNER", "FILES", "JOBS", "STORED", "LIMIT"), rows)


@app.command()
def usage(
    since: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="The first day, in UTC.")] = None,
    until: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="The last day, in UTC.")] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Show the jobs, rows and tokens that you ran on each model. An admin sees every owner."""
    if as_csv and as_json:
        raise typer.BadParameter("Give --csv or --json, and not both.")
    client = connect()
    if as_csv:
        _print_download(lambda path: client.download_usage(path, since, until))
        return
    found = client.usage(since, until)
    counts = ("jobs", "rows", "input_tokens", "cached_tokens", "output_tokens")
    header = [name.upper().replace("_", " ") for name in ("owner", "model", *counts)]
    rows = [(each["owner"], each["model"], *(f"{each[name]:,}" for name in counts)) for each in found]
    display.show_list(found, as_json, header, rows)


@app.command()
def files(
    limit: Annotated[int, Option(min=1, help="The most files to list.")] = 20, as_json: options.AsJson = False
) -> None:
    """List uploads and batches' outputs, newest first."""
    found = list(islice(connect().files(), limit))
    rows = [
        (
            file["id"],
            display.local_time(file["created_at"]),
            decimal(file["bytes"]),
            display.local_time(file["expires_at"]),
            file["filename"][:40],
        )
        for file in found
    ]
    display.show_list(found, as_json, ("ID", "CREATED", "SIZE", "EXPIRES", "NAME"), rows)


@app.command()
def delete(job_id: Annotated[str, Argument(metavar="ID", help="A job's, a batch's or a file's id.")]) -> None:
    """Delete an ended job and its results, or a file."""
    client = connect()
    if job_id.startswith("file-"):
        client.delete_file(job_id)
    else:
        client.delete(job_id)
