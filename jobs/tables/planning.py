"""Plans a table job."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain

import pyarrow as pa

from headrace.formats.frames import Sink
from headrace.formats.tables.csv import style
from headrace.formats.tables.sampling import sampled
from headrace.formats.tables.table import Table, no_rows, saving
from headrace.formats.tables.xlsx.limits import checked_batches
from headrace.jobs import row_ids
from headrace.jobs.errands import Crew
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes.answers import Answers
from headrace.jobs.outcomes.replies import ReplyReader
from headrace.jobs.planning.known import EarlierAnswers
from headrace.jobs.planning.planner import Plan, Planner
from headrace.jobs.prompts.chunking import NUMBERED_IN, Chunker
from headrace.jobs.prompts.prefixes import Prefixes
from headrace.jobs.prompts.prompter import Prompter, PromptModel
from headrace.jobs.quality.evidence import may_be_evidence
from headrace.jobs.quality.gold import GoldIds
from headrace.jobs.quality.gold_rows import INPUT_ROW, INPUT_ROW_IN, GoldRows
from headrace.jobs.report import JobReport
from headrace.jobs.tables import advice
from headrace.jobs.tables.cascade.holding import Holder
from headrace.jobs.tables.checks import check_output_column, check_overlap
from headrace.jobs.tables.partitions import add_row, sorted_partitions


def plan_table(
    table: Table,
    options: JobOptions,
    planner: Planner,
    copy: Sink,
    crew: Crew,
    earlier: EarlierAnswers | None = None,
    model: PromptModel | None = None,
    holder: Holder | None = None,
) -> Plan:
    """Plan every row, and save the table to `copy`. A retry has the `earlier` job's answers, in the table's order.

    With `holder`, the rows that would run go there, and not into the plan.
    """
    model, settings = model or PromptModel(), crew.bench.settings
    gold = gold_rows = None
    # A retry's table is the earlier job's copy, which is already limited, sampled and split. Its ids have the gold.
    if earlier is None:
        table = table.first(options.limit)
        gold = gold_ids_for(options, table, model)
        if options.gold_only:
            gold_rows = GoldRows(table, options, model.labels)
            table = gold_rows.table
        if options.sample:
            table = sampled(table, options.sample, options.seed, settings.scratch_dir)
        if chunker := chunker_for(options, table, model):
            table = chunker.table(table, options.model, crew)
    if options.calibrate:
        # A job that stops early then has the same fit as if it had not.
        planner.runs_first = may_be_evidence
    if holder:
        planner.hold = holder.hold
    prompter = Prompter(options, table, settings.max_line_bytes, model, also=options.gold_columns)
    with saving(table, copy) as writer:
        saved = replace(table, batches=_saved(batches_for(options, table), writer))
        if gold or earlier or holder or planner.reuse:
            rows = _add_one_by_one(saved, planner, prompter, gold, earlier, holder)
        else:
            rows = 0
            for partition in sorted_partitions(saved, options, model, prompter, crew):
                planner.add_partition(partition, options.model)
                rows += partition.rows + len(partition.known)
    if gold_rows:
        gold_rows.check(has_every_row=True)
    if not rows:
        raise no_rows()
    if earlier is None:
        prompter.check_all_seen()
    found = report(table, options, prompter, model.prefixes)
    if gold:
        found.warnings += gold.check(found.columns, has_every_row=True)
        found.gold_rows, found.model_labels = gold.scored, list(model.labels)
    plan = planner.finish(options.model)
    found.kept, plan.report = plan.report.kept, found
    return plan


def _saved(batches: Iterator[pa.RecordBatch], writer: pa.RecordBatchStreamWriter) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        writer.write_batch(batch)
        yield batch


def _add_one_by_one(
    table: Table,
    planner: Planner,
    prompter: Prompter,
    gold: GoldIds | None,
    earlier: EarlierAnswers | None,
    holder: Holder | None,
) -> int:
    """For a job that has more to do with each row, in order. Returns the number of rows."""
    number = 0
    for number, row in enumerate(chain.from_iterable(map(prompter.rows, table.batches)), 1):
        row_id = gold.of(row) if gold else b""
        if earlier:
            result = next(earlier.results)
            if earlier.accepts(result):
                planner.add_known(earlier.known(result))
                continue
            earlier.set_aside(result)
            row_id = result.id.removeprefix(row_ids.TRUNCATED)
        if add_row(planner, prompter, number, row_id, row) and holder:
            holder.add_text(number, prompter.own_text(row))
    return number


def gold_ids_for(options: JobOptions, table: Table, model: PromptModel) -> GoldIds | None:
    return GoldIds(options, table, model.labels) if options.gold else None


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
    answers = Answers(ReplyReader(options, extras=options.extras()), columns)
    unwanted = style.KEYS if options.output.plain_csv else ()
    return JobReport(
        detected={key: value for key, value in table.detected.items() if key not in unwanted},
        columns=columns,
        output_columns=added_columns(answers, table.detected),
        warnings=[*sorted(table.warnings), *advice.before_running(options), *filter(None, [prefixes.warning])],
        prefixes=dict(prefixes.by_role),
    )


def added_columns(answers: Answers, detected: Mapping[str, object]) -> dict[str, str]:
    """The name of each added column, by what the column means."""
    keys = {INPUT_ROW: INPUT_ROW_IN, "chunk": NUMBERED_IN}
    return {role: str(detected[key]) for role, key in keys.items() if key in detected} | answers.names
