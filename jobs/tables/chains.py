"""One job's results as another's input."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from headrace.base.errors import BadInput, BadRequest
from headrace.formats.tables import writing
from headrace.formats.tables.columns import check_columns
from headrace.formats.tables.results import Chunk, ResultTable
from headrace.formats.tables.table import ERRORS_IN, FINISHES_IN, JSON_ROWS, TYPED_KEY, Table, in_batches
from headrace.jobs.folder import Folder
from headrace.jobs.job import Job
from headrace.jobs.options import JobOptions
from headrace.jobs.records import OUTCOMES
from headrace.jobs.tables.checks import check_output_column

# A job may gain these as it ends.
_LATE_COLUMNS = ("model", "model_revision", "reasoning", "truncated")


def as_input(job: Job, folder: Folder) -> Table:
    """`folder` is that job's."""
    check_has_results(job)
    results = job.kind.result_table(job, OUTCOMES.read(folder.read(job.outcomes_key)), folder)
    if results.json_kinds is None:
        schema = _schema(results)
        batches: Iterator[Any] = (_batch(results, chunk, schema) for chunk in results.chunks)
    else:
        schema = JSON_ROWS
        batches = in_batches(([row] for chunk in results.chunks for row in writing.json_rows(results, chunk)), schema)
    names = job.report.output_columns
    verdicts = {ERRORS_IN: names.get("error", "error"), FINISHES_IN: names.get("finish_reason", "finish_reason")}
    return Table(schema, batches, {"job": job.id, **verdicts, "sheet": results.sheet}, job.total)


def check_has_results(job: Job) -> None:
    if job.outcomes_key is None:
        cause = f" {job.errors[0]['message']}" if job.errors else ""
        if job.ended_at is None:
            cause = " A job can wait for them, but a preview cannot."
        message = f"The input, {job.id}, is {job.status} and has no results.{cause}"
        raise BadInput(message, code="upstream_failed", param="input")


def check_will_fit(job: Job, spec: JobOptions) -> None:
    """A mistake in the next step is best heard before this one has run all night."""
    if not job.report.output_columns:
        return
    names = [*job.report.columns, *job.report.output_columns.values()]
    check_output_column(spec, names)
    check_columns(spec.names(), names, _LATE_COLUMNS)


def check_no_read_options(spec: JobOptions) -> None:
    if spec.read != type(spec.read)():
        raise BadRequest("read is for files. A job's results need no such options.", param="read")


def _schema(results: ResultTable) -> Any:
    schema = pa.schema([*results.input_schema, *results.added_schema], results.input_schema.metadata)
    if typed := results.typed_field:
        schema = schema.append(typed).with_metadata((schema.metadata or {}) | {TYPED_KEY: typed.name})
    return schema


def _batch(results: ResultTable, chunk: Chunk, schema: Any) -> Any:
    typed = [chunk.typed] if results.typed_field else []
    return pa.record_batch([*chunk.batch.columns, *results.added_arrays(chunk), *typed], schema=schema)
