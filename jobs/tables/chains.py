"""One job's results as another's input."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from headrace.base.errors import BadInput, BadRequest
from headrace.formats.tables.columns import check_columns
from headrace.formats.tables.json.writing import json_rows
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.results import ResultChunk, ResultTable
from headrace.formats.tables.table import TYPED_KEY, Table, json_table
from headrace.jobs.folder import Folder
from headrace.jobs.job import Job
from headrace.jobs.options import JobOptions
from headrace.jobs.prompts.prompter import ERRORS_IN, FINISHES_IN
from headrace.jobs.quality.gold import check_gold_columns, check_prompt_lacks_gold
from headrace.jobs.records import OUTCOMES
from headrace.jobs.tables.checks import check_output_column

# A job may gain these columns when it ends.
_LATE_COLUMNS = ("model", "model_revision", "reasoning", "truncated")


def as_input(job: Job, folder: Folder) -> Table:
    """The results of `job`, whose folder is `folder`, as a table to read."""
    if job.outcomes_key is None:
        cause = f" {job.errors[0]['message']}" if job.errors else ""
        if job.ended_at is None:
            cause = " A job can wait for them, but a preview cannot."
        message = f"The input, {job.id}, is {job.status} and has no results.{cause}"
        raise BadInput(message, code="upstream_failed", param="input")
    results = job.kind.result_table(job, OUTCOMES.read(folder.read(job.outcomes_key)), folder)
    names = job.report.output_columns
    verdicts = {ERRORS_IN: names.get("error", "error"), FINISHES_IN: names.get("finish_reason", "finish_reason")}
    detected = {"job": job.id, **verdicts, "sheet": results.sheet, **results.csv_style.as_detected()}
    return replace(as_table(results), detected=detected, stated_rows=job.total)


def as_table(results: ResultTable) -> Table:
    if results.json_kinds is None:
        return Table(*_as_arrow(results), {})
    return json_table((row for chunk in results.chunks for row in json_rows(results, chunk)), {})


def _as_arrow(results: ResultTable) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    schema = pa.schema([*results.input_schema, *results.added_schema], results.input_schema.metadata)
    typed = results.typed_field
    if typed:
        schema = schema.append(typed).with_metadata((schema.metadata or {}) | {TYPED_KEY: typed.name})

    def batch_of(chunk: ResultChunk) -> pa.RecordBatch:
        hidden = [chunk.typed] if typed else []
        return pa.record_batch([*chunk.batch.columns, *results.added_arrays(chunk), *hidden], schema=schema)

    return schema, map(batch_of, results.chunks)


def check_will_fit(job: Job, options: JobOptions) -> None:
    """Check `options` against the columns that `job` will have, so that a mistake is not found hours later."""
    if not job.report.output_columns:
        return
    names = [*job.report.columns, *job.report.output_columns.values()]
    check_output_column(options, names)
    check_columns(options.names(names), names, _LATE_COLUMNS)
    if not options.review:
        check_gold_columns(options, [*names, *_LATE_COLUMNS])
    check_prompt_lacks_gold(options, names)


def check_no_read_options(options: JobOptions) -> None:
    if options.read != ReadOptions():
        raise BadRequest("read is for files. A job's results need no such options.", param="read")
