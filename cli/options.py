"""Options that several commands share."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from headrace.base.errors import BadRequest

_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".parquet": "parquet", ".xlsx": "xlsx"}


def _use_config(path: Path | None) -> Path | None:
    if path:
        os.environ["HEADRACE_CONFIG"] = str(path)
    return path


Config = Annotated[Path | None, Option(callback=_use_config, help="The settings file. Default: ./headrace.toml.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Watch = Annotated[bool, Option("--watch", "-w", help="Show progress until the job ends.")]
JobId = Annotated[str, Argument(metavar="JOB", help="A job's or a batch's id.")]
Input = Annotated[
    str,
    Argument(
        help="An OpenAI batch file, a table, a folder, a job's id, s3://bucket/prefix/ or hf://datasets/OWNER/NAME."
    ),
]
SkipInvalid = Annotated[bool, Option("--skip-invalid-lines", help="Fail a batch's bad lines, and not the batch.")]
Preview = Annotated[bool, Option("--preview", help="Show the first prompts and an estimate. Run nothing.")]


def output_format(path: Path) -> str:
    """The format that a file's name asks for, once it is clear that the file can be written."""
    if path.suffix.lower() not in _FORMATS:
        raise BadRequest(f"Name the output with .jsonl, .csv, .parquet or .xlsx, and not {path.name!r}.")
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise BadRequest(f"Cannot write {path}: it is a folder, or its folder does not exist.")
    return _FORMATS[path.suffix.lower()]
