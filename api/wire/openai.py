"""What OpenAI's routes take and return."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool

from headrace.jobs import endpoints
from headrace.jobs.batches.kind import LONGEST_EXPIRY_SECONDS
from headrace.jobs.job import Job, Status
from headrace.jobs.options import Name, Priority
from headrace.jobs.outcomes.tally import Tally

T = TypeVar("T")

Purpose = Literal["assistants", "batch", "fine-tune", "vision", "user_data", "evals"]
if TYPE_CHECKING:
    Endpoint = str
else:
    # Azure's batches leave out the /v1.
    Endpoint = Literal[*endpoints.BY_URL]
Metadata = Annotated[
    dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]], Field(max_length=16)
]


def unix(time: datetime | None) -> int | None:
    return None if time is None else int(time.timestamp())


def unix_times(source: object, *names: str) -> dict[str, int | None]:
    return {name: unix(getattr(source, name)) for name in names}


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


UnixTime = Annotated[int, BeforeValidator(lambda time: unix(time) if isinstance(time, datetime) else time)]


class FromRow(BaseModel):
    """A reply whose fields are the attributes of the same names on a typed row."""

    @classmethod
    def of(cls, row: object) -> Self:
        return cls.model_validate(row, from_attributes=True)


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class ErrorEnvelope(BaseModel):
    error: ErrorDetail


class Page(BaseModel, Generic[T]):
    object: Literal["list"] = "list"
    data: list[T]
    first_id: str | None
    last_id: str | None
    has_more: bool

    @classmethod
    def of(cls, items: list[Any], limit: int, *, backwards: bool = False) -> Self:
        """`items` holds one more than `limit` if there are more. With `backwards`, they start at the page's end."""
        data = items[:limit]
        if backwards:
            data.reverse()
        first_id, last_id = (data[0].id, data[-1].id) if data else (None, None)
        return cls(data=data, first_id=first_id, last_id=last_id, has_more=len(items) > limit)


class Deleted(BaseModel):
    id: str
    object: str
    deleted: bool = True


class Expiry(Request):
    anchor: Literal["created_at"]
    seconds: int = Field(ge=3600, le=LONGEST_EXPIRY_SECONDS)


class File(FromRow):
    id: str
    object: Literal["file"] = "file"
    bytes: int
    created_at: UnixTime | None
    expires_at: UnixTime | None
    filename: str
    purpose: str
    status: Literal["processed"] = "processed"
    status_details: None = None


class NewUpload(Request):
    filename: str = Field(max_length=1024)
    purpose: Purpose
    bytes: int = Field(ge=0)
    mime_type: str
    expires_after: Expiry | None = None


class UploadCompletion(Request):
    part_ids: list[str]
    md5: str | None = None


class Upload(FromRow):
    id: str
    object: Literal["upload"] = "upload"
    bytes: int
    created_at: UnixTime | None
    expires_at: UnixTime | None
    filename: str
    purpose: str
    status: str
    file: File | None = None


class UploadPart(BaseModel):
    id: str
    object: Literal["upload.part"] = "upload.part"
    created_at: UnixTime | None
    upload_id: str


class Model(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "headrace"
    # The model that an alias means, or else its own id.
    root: str


class NewBatch(Request):
    """Unknown fields are kept, to be warned of: clients add their own."""

    model_config = ConfigDict(extra="allow")

    input_file_id: str = Field(max_length=200)
    endpoint: Endpoint
    completion_window: str = Field(max_length=40, examples=["24h"])
    metadata: Metadata | None = None
    output_expires_after: Expiry | None = None
    skip_invalid_lines: StrictBool = False
    priority: Priority = 0
    name: Name = None


class RequestCounts(BaseModel):
    total: int
    completed: int
    failed: int


class Usage(BaseModel):
    input_tokens: int
    input_tokens_details: dict[Literal["cached_tokens"], int]
    output_tokens: int
    output_tokens_details: dict[Literal["reasoning_tokens"], int]
    total_tokens: int

    @classmethod
    def of(cls, tally: Tally) -> Self:
        return cls(
            input_tokens=tally.input_tokens,
            input_tokens_details={"cached_tokens": tally.cached_tokens},
            output_tokens=tally.output_tokens,
            output_tokens_details={"reasoning_tokens": tally.reasoning_tokens},
            total_tokens=tally.input_tokens + tally.output_tokens,
        )


class BatchError(BaseModel):
    code: str | None
    message: str
    param: str | None
    line: int | None


class BatchErrors(BaseModel):
    object: Literal["list"] = "list"
    data: list[BatchError]


class Batch(BaseModel):
    id: str
    object: Literal["batch"] = "batch"
    endpoint: str
    model: str | None
    errors: BatchErrors | None
    input_file_id: str
    completion_window: str
    status: Status
    output_file_id: str | None
    error_file_id: str | None
    created_at: int
    in_progress_at: int | None
    expires_at: int | None
    finalizing_at: int | None
    completed_at: int | None = None
    failed_at: int | None = None
    expired_at: int | None = None
    cancelling_at: int | None
    cancelled_at: int | None = None
    request_counts: RequestCounts
    usage: Usage
    metadata: dict[str, str] | None

    @classmethod
    def of(cls, job: Job, tally: Tally) -> Self:
        times = unix_times(job, "created_at", "in_progress_at", "expires_at", "finalizing_at", "cancelling_at")
        ended = {f"{job.status}_at": unix(job.ended_at)} if job.ended_at else {}
        return cls.model_validate(
            {
                **vars(job),
                **job.kind.stored(),
                **times,
                **ended,
                "endpoint": job.endpoint.path,
                "errors": job.errors and {"data": job.errors},
                "request_counts": RequestCounts(total=job.total, completed=tally.completed, failed=tally.failed),
                "usage": Usage.of(tally),
            }
        )
