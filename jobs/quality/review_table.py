"""A review as a table: each judged row of the input, with the job's answer, the verdict and the right answer."""

from collections.abc import Iterable

import pyarrow as pa

from headrace.formats.tables.result_column import Column
from headrace.formats.tables.results import ResultTable
from headrace.formats.tables.table import Table
from headrace.jobs.outcomes.answers import distinct_names
from headrace.jobs.outcomes.joining import AddedRow, joined
from headrace.jobs.quality.review_judging import Judgment
from headrace.jobs.report import JobReport

RIGHT_ANSWER = "right_answer"
_TYPES = {"output": pa.string(), "correct": pa.bool_(), RIGHT_ANSWER: pa.string()}


def answer_column(report: JobReport) -> str:
    return _names(report)[RIGHT_ANSWER]


def judged_table(copy: Table, report: JobReport, judgments: Iterable[Judgment]) -> ResultTable:
    """`copy` and `report` are the reviewed job's. The rows are in input order."""
    names = _names(report)
    schema = pa.schema([(names[role], kind) for role, kind in _TYPES.items()])
    added = map(_added, sorted(judgments, key=lambda each: each.row))
    return joined(copy, report.columns, schema, Column(), added)


def _names(report: JobReport) -> dict[str, str]:
    return distinct_names(_TYPES, report.columns, {"output": report.output_columns["output"]})


def _added(judgment: Judgment) -> AddedRow:
    size = len(judgment.output or "") + len(judgment.answer or "")
    return judgment.row, [judgment.output, judgment.correct, judgment.answer], size
