"""What a job came to, beside its counts. Planning begins the report, and assembly finishes it."""

from typing import Any, Self

import msgspec

from headrace.jobs.outcomes.counts import StoredCounts
from headrace.jobs.outcomes.provenance import Kept
from headrace.jobs.quality.calibration import Calibration
from headrace.jobs.quality.cascade.report import CascadeReport
from headrace.jobs.quality.grades import GradeCounts


class JobReport(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The report is stored as JSON. A new field needs a default, for the jobs of earlier releases."""

    warnings: list[str] = []
    # The answers that came from earlier jobs.
    kept: list[Kept] = []
    # The rows whose prompt came to `truncate_prompt_tokens`.
    prompts_cut: int = 0
    # Where a retry's plan has the earlier answers of the rows that run again, until any of those are restored.
    fallbacks_at: int | None = None
    # The plan of the earlier answers that were restored, since the retry stopped before their rows ran.
    restored_key: str | None = None

    # The rest is only a table job's.
    detected: dict[str, Any] | None = None
    # The input's columns, and their types.
    columns: dict[str, str] = {}
    # The name of each added column, by what the column means.
    output_columns: dict[str, str] = {}
    # The embedder's own prompt that went ahead of each text, by the text's role.
    prefixes: dict[str, str] = {}
    vector_width: int | None = None
    # The rows that were answered, but not as the job asked.
    flagged: int = 0
    answer_counts: StoredCounts | None = msgspec.field(default=None, name="census")
    # Why a workbook could not hold the result.
    unwritten: str | None = None
    # The rows that are scored, and with a classifier, the labels that their gold was read as.
    gold_rows: int = 0
    model_labels: list[str] = []
    grades: GradeCounts | None = None
    calibration: Calibration | None = None
    cascade: CascadeReport | None = None

    @classmethod
    def load(cls, stored: object) -> Self:
        return msgspec.convert(stored or {}, cls)

    def stored(self) -> object:
        return msgspec.to_builtins(self)
