"""The commands that show what is stored, and delete it."""

from itertools import islice
from typing import Annotated

import typer
from typer import Argument, Option

from headrace.cli import display, options
from headrace.cli.connecting import connect

app = typer.Typer()


@app.command()
def storage(as_json: options.AsJson = False) -> None:
    """Show how much you store. An admin sees every owner."""
    from rich.filesize import decimal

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
def files(
    limit: Annotated[int, Option(min=1, help="The most files to list.")] = 20, as_json: options.AsJson = False
) -> None:
    """List uploads and batches' outputs, newest first."""
    from rich.filesize import decimal

    found = list(islice(connect().files(), limit))
    rows = [
        (
            file["id"],
            display.minute(file["created_at"]),
            decimal(file["bytes"]),
            display.minute(file["expires_at"]),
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
