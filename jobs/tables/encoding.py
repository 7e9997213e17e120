"""Reads a table job's answers and encodes its result, a chunk at a time, wherever a core is free."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import msgspec
import pyarrow as pa

from headrace.base.options import as_json
from headrace.formats.tables import writing
from headrace.formats.tables.results import Encoded, ResultChunk, ResultTable
from headrace.formats.tables.table import Table
from headrace.jobs.errands import Crew, Errand, Workbench
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes import joining
from headrace.jobs.outcomes.answers import Answers, Counted
from headrace.jobs.outcomes.provenance import Provenance
from headrace.jobs.outcomes.replies import ReplyReader
from headrace.jobs.quality.calibration import Calibrator
from headrace.jobs.records import Result
from headrace.jobs.report import JobReport


def reader_of(options: JobOptions, report: JobReport, job_id: str, extras: Collection[str]) -> ReplyReader:
    calibration = report.calibration
    calibrator = Calibrator(calibration, options.labels, job_id) if calibration and calibration.fit else None
    return ReplyReader(options, report.vector_width, extras, report.model_labels, calibrator)


class Reading(msgspec.Struct):
    """All that decides a job's added columns. `extras` names the optional ones."""

    options: dict[str, Any]
    report: JobReport
    provenance: Provenance
    extras: list[str]

    @classmethod
    def of(cls, options: JobOptions, report: JobReport, provenance: Provenance, extras: Collection[str]) -> "Reading":
        return cls(as_json(options), report, provenance, list(extras))

    def answers(self) -> Answers:
        options, report = msgspec.convert(self.options, JobOptions), self.report
        reader = reader_of(options, report, self.provenance.own.job_id, self.extras)
        return Answers(reader, report.columns, self.provenance, report.output_columns)


class EncodeRows(Errand[tuple[Encoded, Counted]]):
    """`results` has one result for each of `rows`."""

    output = tuple[Encoded, Counted]

    reading: Reading
    schema: pa.Schema
    rows: pa.RecordBatch
    results: list[Result]

    def size(self) -> int:
        return int(self.rows.nbytes) + sum(map(Result.size, self.results))

    def run(self, bench: Workbench) -> tuple[Encoded, Counted]:
        answers, report = self.reading.answers(), self.reading.report
        table = Table(self.schema, iter([self.rows]), report.detected or {})
        added = ((number, answers.values(result), 0) for number, result in enumerate(self.results, 1))
        joined = joining.joined(table, report.columns, answers.schema, answers.output, added)
        (chunk,) = joined.chunks
        return writing.encode(joined, chunk, answers.options.format), answers.counted()


def encoded_table(
    table: Table, reading: Reading, answers: Answers, results: Iterator[Result], crew: Crew
) -> ResultTable:
    """The result, for the job's own format only. `answers` comes to have the counts of all the rows."""
    columns = reading.report.columns
    if not writing.has_encoded_chunks(answers.options.format):
        return joining.of_table(table, columns, answers, results)

    def chunks() -> Iterator[ResultChunk]:
        sized = ((result.row, result, len(result.reply.body)) for result in results)
        groups = joining.grouped_rows(table.batches, sized, [*columns, *answers.schema.names])
        for (rows, _), (encoded, counted) in crew.map(lambda group: EncodeRows(reading, table.schema, *group), groups):
            answers.add(counted)
            yield ResultChunk(rows, [], encoded=encoded)

    return replace(joining.joined(table, columns, answers.schema, answers.output, ()), chunks=chunks())
