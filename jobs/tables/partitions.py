"""Turns a table's rows into requests, a partition at a time, wherever a core is free."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from headrace.base.errors import BadRow
from headrace.base.options import as_json
from headrace.formats import jsontext
from headrace.formats.frames import RECORD_OVERHEAD
from headrace.formats.tables import sizes
from headrace.formats.tables.table import Table
from headrace.jobs import row_ids
from headrace.jobs.errands import Crew, Errand, Workbench
from headrace.jobs.options import JobOptions
from headrace.jobs.planning.known import KnownAnswer
from headrace.jobs.planning.partitions import PARTITION_BYTES, Partition, RowSink, SortedPartition, partitioned
from headrace.jobs.prompts.fitting import Fitter
from headrace.jobs.prompts.prefixes import Prefixes
from headrace.jobs.prompts.prompter import Cells, Findings, Prompter, PromptModel
from headrace.jobs.records import Reply

# A template may make a request far larger than its row.
_MOST_REQUEST_BYTES = 4 * PARTITION_BYTES


def add_row(sink: RowSink, prompter: Prompter, number: int, row_id: bytes, row: Cells) -> bool:
    """Returns whether the row made a request."""
    try:
        body, truncated = prompter.body(row)
    except BadRow as error:
        sink.add_known(KnownAnswer(number, row_id, Reply.of_error(error)))
        return False
    sink.add(number, row_ids.TRUNCATED + row_id if truncated else row_id, body)
    return True


class _Rows(NamedTuple):
    first: int
    batches: list[pa.RecordBatch]

    def after(self, done: int) -> "_Rows":
        left, passed = [], 0
        for batch in self.batches:
            if passed + len(batch) > done:
                left.append(batch.slice(max(done - passed, 0)))
            passed += len(batch)
        return _Rows(self.first + done, left)


class _Prompted(msgspec.Struct):
    """The first `rows` rows, which are all of them unless their requests are too large."""

    rows: int
    partition: SortedPartition
    began_with: list[str]
    findings: Findings


class PromptRows(Errand[_Prompted]):
    """`context` is the fitter's, if there is one. `keys` are those that earlier rows have shown."""

    output = _Prompted

    options: dict[str, Any]
    prefixes: Prefixes
    has_tokenizer: bool
    context: int | None
    schema: pa.Schema
    detected: dict[str, Any]
    keys: list[str]
    rows: _Rows

    def size(self) -> int:
        return sum(batch.nbytes for batch in self.rows.batches)

    def run(self, bench: Workbench) -> _Prompted:
        options, settings = msgspec.convert(self.options, JobOptions), bench.settings
        tokenizer = bench.tokenizer_of(options.model) if self.has_tokenizer else None
        fitter = Fitter(options, settings, tokenizer, self.context) if tokenizer and self.context else None
        model = PromptModel(tokenizer, self.prefixes, fitter)
        prompter = Prompter(options, Table(self.schema, iter(()), self.detected), settings.max_line_bytes, model)
        prompter.go_on_with(self.keys)
        partition, done = Partition(options.endpoint), 0
        for row in (row for batch in self.rows.batches for row in prompter.rows(batch)):
            add_row(partition, prompter, self.rows.first + done, b"", row)
            done += 1
            if partition.size > _MOST_REQUEST_BYTES:
                break
        return _Prompted(done, partition.sorted(), self.keys, prompter.findings())


def sorted_partitions(
    table: Table, options: JobOptions, model: PromptModel, prompter: Prompter, crew: Crew
) -> Iterator[SortedPartition]:
    """`prompter` comes to know what it would if it had made every request itself."""
    stored = as_json(options)
    context = model.fitter.context if model.fitter else None
    # The template, the examples and the labels are in every request.
    row_bytes = len(
        jsontext.dump([options.prompt, options.system, stored["examples"], options.choices, options.schema])
    )

    def errand_of(rows: _Rows) -> PromptRows:
        found = table.schema, dict(table.detected), prompter.keys
        return PromptRows(stored, model.prefixes, model.tokenizer is not None, context, *found, rows)

    for rows, found in crew.map(errand_of, _cut(table.batches, row_bytes + RECORD_OVERHEAD)):
        if rows.first == 1:
            prompter.check_not_binary(rows.batches[0])
        # The errand may have been made before a row showed how the template is to be read.
        prompted = found if found.began_with == prompter.keys else errand_of(rows).run(crew.bench)
        left = rows
        while True:
            prompter.learn(prompted.findings)
            yield prompted.partition
            left = left.after(prompted.rows)
            if not left.batches:
                break
            prompted = errand_of(left).run(crew.bench)


def _cut(batches: Iterable[pa.RecordBatch], row_bytes: int) -> Iterator[_Rows]:
    """Partitions whose requests are of about the usual size. `row_bytes` is what a request adds to its row."""
    most_rows = max(PARTITION_BYTES // row_bytes, 1)
    slices = (batch.slice(at, most_rows) for batch in batches for at in range(0, len(batch), most_rows))
    first = 1
    for group in partitioned(slices, lambda batch: sizes.decoded_size(batch) + len(batch) * row_bytes):
        yield _Rows(first, group)
        first += sum(map(len, group))
