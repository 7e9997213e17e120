"""Options that several commands share."""

import json
import os
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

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
Models = Annotated[
    list[str] | None,
    Option("--model", "-m", help="A hub name, a folder or a configured model. Repeat it. Default: all configured."),
]
Vllm = Annotated[
    list[str] | None,
    Option(
        "--vllm",
        metavar="KEY=VALUE",
        help="An option of `vllm serve` for each model that this command loads. VALUE is JSON or text. Repeat it.",
    ),
]


def vllm_options(pairs: list[str] | None) -> dict[str, object]:
    options = {}
    for pair in pairs or ():
        name, _, text = pair.partition("=")
        if not (name and text):
            raise BadParameter(f"{pair!r} is not KEY=VALUE, such as enforce_eager=true.", param_hint="--vllm")
        try:
            options[name] = json.loads(text.lower() if text in ("True", "False") else text)
        except ValueError as error:
            # A chat template also begins with a brace.
            if text.startswith(("{", "[")) and not name.endswith("template"):
                raise BadParameter(f"The value of {name} is not JSON: {error}.", param_hint="--vllm") from None
            options[name] = text
    return options


def output_format(path: Path) -> str:
    """The format that a file's name asks for, once it is clear that the file can be written."""
    if path.suffix.lower() not in _FORMATS:
        raise BadRequest(f"Name the output with .jsonl, .csv, .parquet or .xlsx, and not {path.name!r}.")
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise BadRequest(f"Cannot write {path}: it is a folder, or its folder does not exist.")
    return _FORMATS[path.suffix.lower()]
