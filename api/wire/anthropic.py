"""What Anthropic's routes return."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel

from headrace.jobs.batches.anthropic.writing import failure_type, reply_to_all
from headrace.jobs.job import Job

WINDOW = timedelta(hours=24)

Time = Annotated[datetime, AfterValidator(lambda time: time.astimezone(UTC))]


class MessageError(BaseModel):
    type: str
    message: str
    code: str | None


class MessageErrorEnvelope(BaseModel):
    type: Literal["error"]
    error: MessageError
    request_id: str | None


class MessageCounts(BaseModel):
    """Until the batch ends, every request counts as `processing`."""

    processing: int = 0
    succeeded: int = 0
    errored: int = 0
    canceled: int = 0
    expired: int = 0

    @classmethod
    def of(cls, job: Job) -> Self:
        requests = job.kind.stored()["requests"]
        if job.ended_at is None:
            return cls(processing=requests)
        if job.outcomes_key is None:
            return cls(**{failure_type(reply_to_all(job).cause): requests})
        counts = Counter(succeeded=job.tally.completed)
        for cause, rows in job.tally.causes.items():
            counts[failure_type(cause)] += rows
        return cls(**counts)


class MessageBatch(BaseModel):
    id: str
    type: Literal["message_batch"] = "message_batch"
    processing_status: Literal["in_progress", "canceling", "ended"]
    request_counts: MessageCounts
    created_at: Time
    expires_at: Time
    ended_at: Time | None
    cancel_initiated_at: Time | None
    archived_at: None = None
    results_url: str | None

    @classmethod
    def of(cls, job: Job, base_url: str) -> Self:
        unended: Literal["canceling", "in_progress"] = "canceling" if job.cancelling_at else "in_progress"
        return cls(
            id=job.id,
            processing_status="ended" if job.ended_at else unended,
            request_counts=MessageCounts.of(job),
            created_at=job.created_at,
            # A retry has no window, and the SDK needs a time.
            expires_at=job.expires_at or job.created_at + WINDOW,
            ended_at=job.ended_at,
            cancel_initiated_at=job.cancelling_at,
            results_url=f"{base_url}/v1/messages/batches/{job.id}/results" if job.ended_at else None,
        )


class DeletedMessageBatch(BaseModel):
    id: str
    message_batch_id: str
    type: Literal["message_batch_deleted"] = "message_batch_deleted"
