"""Plans a table job."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
from msgspec.structs import replace

from headrace.base.errors import BadRow
from headrace.base.settings import Settings
from headrace.formats.frames import Sink
from headrace.formats.tables.sampling import sampled
from headrace.formats.tables.table import Table, no_rows, saving
from headrace.formats.tables.xlsx.limits import checked_batches
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes.answers import TRUNCATED, Answers
from headrace.jobs.planning.known import EarlierAnswers, KnownAnswer
from headrace.jobs.planning.planner import Plan, Planner
from headrace.jobs.prompts.chunking import NUMBERED_IN, Chunker
from headrace.jobs.prompts.prefixes import Prefixes
from headrace.jobs.prompts.prompter import Prompter, PromptModel
from headrace.jobs.records import Reply
from headrace.jobs.report import JobReport
from headrace.jobs.tables import advice
from headrace.jobs.tables.checks import check_output_column, check_overlap


def plan_table(
    table: Table,
    options: JobOptions,
    planner: Planner,
    copy: Sink,
    settings: Settings,
    earlier: EarlierAnswers | None = None,
    model: PromptModel | None = None,
) -> Plan:
    """Plan every row, and save the table to `copy`. A retry has the `earlier` job's answers, in the table's order."""
    model = model or PromptModel()
    if earlier is None:  # A retry's table is the earlier job's copy, which is already limited, sampled and split.
        table = table.first(options.limit)
        if options.sample:
            table = sampled(table, options.sample, options.seed, settings.scratch_dir)
        if chunker := chunker_for(options, table, model):
            table = chunker.table(table, settings)
    prompter = Prompter(options, table, settings.max_line_bytes, model)
    number = 0
    with saving(table, copy) as writer:
        for batch in batches_for(options, table):
            writer.write_batch(batch)
            for row in prompter.rows(batch):
                number += 1
                if earlier:
                    result = next(earlier.results)
                    if earlier.accepts(result.reply):
                        planner.add_known(earlier.known(result))
                        continue
                try:
                    body, truncated = prompter.body(row)
                except BadRow as error:
                    planner.add_known(KnownAnswer(number, b"", Reply.of_error(error)))
                else:
                    planner.add(number, TRUNCATED if truncated else b"", body)
    if not number:
        raise no_rows()
    if earlier is None:
        prompter.check_all_seen()
    plan = planner.finish(options.model)
    plan.report = replace(report(table, options, prompter, model.prefixes), kept=plan.report.kept)
    return plan


def chunker_for(options: JobOptions, table: Table, model: PromptModel) -> Chunker | None:
    chunk = options.chunk
    if not (chunk and model.tokenizer):
        return None
    if chunk.max_tokens:
        return Chunker(chunk, model.tokenizer, chunk.max_tokens)
    if not model.fitter:
        return None
    size = model.fitter.piece_tokens(chunk.column, Prompter(options, table, model=model).blank_body())
    check_overlap(chunk.overlap, size)
    return Chunker(chunk, model.tokenizer, size)


def batches_for(options: JobOptions, table: Table) -> Iterator[pa.RecordBatch]:
    """The table's batches. A job whose workbook could not hold them fails here, before any inference."""
    if options.format != "xlsx":
        return table.batches
    return checked_batches(table, in_parts=options.output.uri is not None)


def report(table: Table, options: JobOptions, prompter: Prompter, prefixes: Prefixes) -> JobReport:
    columns = prompter.columns()
    check_output_column(options, columns)
    return JobReport(
        detected=table.detected,
        columns=columns,
        output_columns=added_columns(Answers(options, columns, extras=options.extras()), table.detected),
        warnings=[*sorted(table.warnings), *advice.before_running(options), *filter(None, [prefixes.warning])],
        prefixes=dict(prefixes.by_role),
    )


def added_columns(answers: Answers, detected: Mapping[str, object]) -> dict[str, str]:
    """The name of each added column, by what the column means."""
    numbers = {"chunk": str(detected[NUMBERED_IN])} if NUMBERED_IN in detected else {}
    return numbers | answers.names
