"""What `/v1/jobs` returns."""

from typing import Any, Literal, Self

from pydantic import BaseModel

from headrace.api import wire
from headrace.jobs.job import Status
from headrace.jobs.tally import Tally
from headrace.jobs.waits import WaitCode


class JobError(wire.BatchError):
    count: int = 1


class Speed(BaseModel):
    """Cached tokens, and folded and reused rows, are work that was saved, not work that the engine did."""

    prompt_tokens_computed: int
    prompt_tokens_cached: int
    rows_folded: int
    rows_reused: int
    rows_cut_off: int
    cut_off_share: float

    @classmethod
    def of(cls, tally: Tally, folded: int, reused: int) -> Self:
        return cls(
            prompt_tokens_computed=tally.input_tokens - tally.cached_tokens,
            prompt_tokens_cached=tally.cached_tokens,
            rows_folded=folded,
            rows_reused=reused,
            rows_cut_off=tally.cut_off,
            cut_off_share=tally.cut_off / max(tally.completed, 1),
        )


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
    kept_from: list[Kept]
    status: Status
    created_at: int | None
    started_at: int | None
    ended_at: int | None
    request_counts: wire.RequestCounts
    usage: wire.Usage
    speed: Speed
    rows_per_second: float | None
    eta_seconds: float | None
    waiting_reason: str | None
    waiting_code: WaitCode | None
    errors: list[JobError]
    warnings: list[str]
    metadata: dict[str, str] | None
    detected: dict[str, Any] | None
    output_columns: dict[str, str] | None
    has_results: bool
    download_url: str | None
    settings: dict[str, Any] | None
