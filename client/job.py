"""A job, as the client gives it."""

import re
from typing import Any

import msgspec

ID_PREFIXES = ("job_", "batch_", "msgbatch_")
_REVIEW = re.compile(r"job_[0-9a-f]{30}/review")


class Counts(msgspec.Struct):
    total: int
    completed: int
    failed: int


class JobError(msgspec.Struct):
    code: str | None
    message: str
    param: str | None
    line: int | None
    count: int


class Job(msgspec.Struct):
    """A job as the service last reported it. `raw` has every field of the reply."""

    id: str
    kind: str
    name: str | None
    model: str | None
    status: str
    created_at: int
    ended_at: int | None
    request_counts: Counts
    rows_per_second: float | None
    eta_seconds: float | None
    waiting_code: str | None
    waiting_reason: str | None
    errors: list[JobError]
    warnings: list[str]
    has_results: bool
    download_url: str | None
    raw: dict[str, Any] = {}
    # The rows among `request_counts.failed` that the job ended without.
    rows_not_run: int = 0
    # The rows among `request_counts.completed` that were answered, but not as asked. Known once the job has ended.
    rows_flagged: int = 0
    # With `gold`, the summary's score, once the job has ended. A list of jobs leaves it out.
    score: dict[str, Any] | None = None
    # With `agreement`, the summary's account of it, and while the job runs its `phase`.
    agreement: dict[str, Any] | None = None

    @property
    def rows_done(self) -> int:
        return self.request_counts.completed + self.rows_failed

    @property
    def rows_failed(self) -> int:
        return self.request_counts.failed - self.rows_not_run

    @property
    def ended(self) -> bool:
        return self.ended_at is not None


def output_columns(job: Job) -> dict[str, str]:
    """The name that each column of the job's own has in its results."""
    return job.raw.get("output_columns") or {}


def is_review(name: object) -> bool:
    """Whether a job's `gold`, or the input of its examples, names a review."""
    return isinstance(name, str) and _REVIEW.fullmatch(name) is not None


def id_of(job: Job | str) -> str:
    return job.id if isinstance(job, Job) else job
