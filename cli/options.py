"""Options that several commands share."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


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
Name = Annotated[str | None, Option(help="A name to find the job by. Default: the input's.")]
Model = Annotated[str | None, Option("--model", "-m", help="The model.")]
Prompt = Annotated[str | None, Option(help="A table's prompt, with {{ column }} placeholders. @FILE reads a file.")]
System = Annotated[str | None, Option(help="A table's system prompt. @FILE reads a file.")]
Messages = Annotated[str | None, Option(metavar="COLUMN", help="A column of chat messages, in place of --prompt.")]
Choices = Annotated[str | None, Option(help="The allowed answers: a,b,c or @FILE.")]
Schema = Annotated[str | None, Option(help="A JSON Schema for the answer, or a file that holds one.")]
Embed = Annotated[bool, Option("--embed", help="Make a vector for each row.")]
Classify = Annotated[bool, Option("--classify", help="Label each row with a model that has its own labels.")]
Query = Annotated[str | None, Option(help="Rerank: score --prompt against this template. @FILE reads a file.")]
Audio = Annotated[str | None, Option(metavar="COLUMN", help="Transcribe this column of sounds.")]
Images = Annotated[
    list[str] | None,
    Option("--images", "--image", metavar="COLUMN", help="A column of images for --prompt. Repeat it."),
]
MaxTokens = Annotated[int | None, Option(help="The longest answer, in tokens.")]
Temperature = Annotated[float | None, Option(help="0 always picks the likeliest token.")]
Samples = Annotated[int | None, Option("-n", "--n", help="Answers for each row.")]
Params = Annotated[list[str] | None, Option("--param", metavar="KEY=VALUE", help="Any other sampling setting.")]
Truncate = Annotated[str | None, Option(metavar="COLUMN=CHARS", help="Cut a long column, and flag the rows cut.")]
TruncateTokens = Annotated[str | None, Option(metavar="COLUMN=TOKENS", help="The same, by the model's tokens.")]
Chunk = Annotated[str | None, Option(metavar="COLUMN=TOKENS", help="Make a row of each piece of a long column.")]
Overlap = Annotated[int | None, Option(metavar="TOKENS", help="What each piece of --chunk repeats of the last.")]
Confidence = Annotated[bool, Option("--confidence", help="Add the answer's probability among --choices.")]
Scores = Annotated[bool, Option("--scores", help="Add that, and each label's probability.")]
MinConfidence = Annotated[float | None, Option(help="Also run the rows whose confidence is lower than this.")]
Reuse = Annotated[str | None, Option(metavar="JOB", help="Run no request that this ended job answered.")]
OutputColumn = Annotated[str | None, Option(metavar="NAME", help="A name for the answers, in place of output.")]
MaxTotalTokens = Annotated[int | None, Option(help="End the job at this many tokens, read and written.")]
Window = Annotated[str | None, Option(metavar="DURATION", help="End the job this long from now, such as 90m.")]
Limit = Annotated[int | None, Option(help="Run only the first rows.")]
Read = Annotated[
    list[str] | None,
    Option(
        metavar="KEY=VALUE",
        help="Settle format, encoding, separator, quotes, escape, header, header_line, skip_lines, pad_short_rows, "
        "keep_empty_rows, sheet, number_formats, orient, files, split or config.",
    ),
]
Priority = Annotated[int, Option(help="Higher runs first among your own jobs.")]
SkipInvalid = Annotated[bool, Option("--skip-invalid-lines", help="Fail a batch's bad lines, and not the batch.")]
Preview = Annotated[bool, Option("--preview", help="Show the first prompts and an estimate. Run nothing.")]
