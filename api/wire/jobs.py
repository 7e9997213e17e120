"""What `/v1/jobs` returns."""

from collections import Counter
from typing import Any, Literal, Self

from pydantic import BaseModel

from headrace.api.wire import openai as wire
from headrace.api.wire.agreement import Agreement
from headrace.api.wire.scores import Score
from headrace.jobs import job as stored
from headrace.jobs.job import Status
from headrace.jobs.outcomes.counts import BANDS, AnswerCounts
from headrace.jobs.outcomes.verdicts import WHOLE
from headrace.jobs.waits import WaitCode


class JobError(wire.BatchError):
    count: int = 1


class Speed(BaseModel):
    """Cached tokens, and folded and reused rows, count the work that the engine did not have to do."""

    prompt_tokens_computed: int
    prompt_tokens_cached: int
    rows_folded: int
    rows_reused: int
    rows_cut_off: int
    cut_off_share: float


class Kept(BaseModel):
    """Answers that an earlier job gave."""

    job_id: str
    model: str | None
    revision: str | None
    rows: int


class Job(BaseModel):
    id: str
    object: Literal["job"] = "job"
    kind: Literal["batch", "table", "message_batch"]
    name: str | None
    owner: str
    model: str | None
    model_revision: str | None
    endpoint: str
    priority: int
    retry_of: str | None
    retries: list[str] | None
    kept_from: list[Kept]
    status: Status
    created_at: int | None
    started_at: int | None
    ended_at: int | None
    request_counts: wire.RequestCounts
    rows_not_run: int
    rows_flagged: int
    usage: wire.Usage
    speed: Speed
    rows_per_second: float | None
    eta_seconds: float | None
    stalled_seconds: float | None
    waiting_reason: str | None
    waiting_code: WaitCode | None
    errors: list[JobError]
    warnings: list[str]
    metadata: dict[str, str] | None
    detected: dict[str, Any] | None
    output_columns: dict[str, str] | None
    has_results: bool
    stored_bytes: int
    download_url: str | None
    settings: dict[str, Any] | None
    score: Score | None
    agreement: Agreement | None


class LabelRows(BaseModel):
    label: str
    rows: int


class ConfidenceRows(BaseModel):
    """The bounds are filters for `/rows`. The first band has no lower bound, and the last no upper bound."""

    confidence_from: float | None
    confidence_below: float | None
    rows: int


class Summary(BaseModel):
    """`outcomes` and `labels` have the commonest first."""

    outcomes: dict[str, int]
    labels: list[LabelRows] | None
    confidence: list[ConfidenceRows] | None
    score: Score | None
    agreement: Agreement | None

    @classmethod
    def of(cls, job: stored.Job, answer_counts: AnswerCounts) -> Self:
        whole = Counter({WHOLE: job.tally.completed - answer_counts.flaws.total()})
        outcomes = whole + answer_counts.flaws + job.tally.causes
        labels = None
        if job.kind.labels is not None:
            counts = Counter(dict.fromkeys(job.kind.labels, 0))
            counts.update(answer_counts.labels)
            labels = [LabelRows(label=label, rows=rows) for label, rows in counts.most_common()]
        confidence = _bands(answer_counts) if job.kind.has_confidence else None
        return cls(
            outcomes=dict(outcomes.most_common()),
            labels=labels,
            confidence=confidence,
            score=Score.of(job),
            agreement=Agreement.of(job, job.tally),
        )


def _bands(answer_counts: AnswerCounts) -> list[ConfidenceRows]:
    edges = [None, *(band / BANDS for band in range(1, BANDS)), None]
    return [
        ConfidenceRows(confidence_from=edges[band], confidence_below=edges[band + 1], rows=rows)
        for band, rows in enumerate(answer_counts.bands())
    ]


class RetryPreview(BaseModel):
    """`rows_doubtful` are among `rows_to_run`. Without `rows_exact`, both are upper bounds."""

    rows: int
    rows_to_run: int
    rows_doubtful: int
    rows_exact: bool
    warnings: list[str]
