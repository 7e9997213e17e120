"""Reading a job's outcomes."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from headrace.api import wire
from headrace.api.access import CallerDep, ServicesDep
from headrace.api.downloads import attachment, chunks
from headrace.base.errors import Conflict
from headrace.base.settings import MIB
from headrace.jobs import jsontext
from headrace.jobs.endpoints import media
from headrace.jobs.endpoints.column import ResultFormat
from headrace.jobs.endpoints.kinds import IMAGES
from headrace.jobs.job import Job
from headrace.jobs.naming import download_name
from headrace.jobs.records import NO_REPLY, Result
from headrace.jobs.tables import xlsx_limits
from headrace.jobs.tables.writing import MEDIA_TYPES
from headrace.storage import outcomes
from headrace.storage.outcomes import Cursor
from headrace.storage.postgres import catalog, progress
from headrace.storage.s3.streams import open_object

router = APIRouter(tags=["jobs"])

_PAGE_BYTES = 16 * MIB


class RecordedRow(BaseModel):
    id: str
    row: int
    custom_id: Any
    prompt: Any
    output: Any
    finish_reason: Any
    error: str | None
    model: str | None
    response: dict[str, Any] | None


class Throughput(BaseModel):
    step_seconds: float
    rows_per_second: list[float]


@router.get("/jobs/{job_id}/results", response_class=Response)
def get_results(job_id: str, caller: CallerDep, services: ServicesDep, format: ResultFormat | None = None) -> Response:
    """Every outcome, in input order."""
    job = catalog.get(services.db, caller, job_id)
    if job.outcomes_key is None:
        advice = "Its errors say why." if job.ended_at else "The rows so far are at /rows."
        raise Conflict(f"The job is {job.status}, and has no results. {advice}")
    format = format or job.kind.format
    if format == job.kind.format and job.download_key and not job.download_bucket:
        content = chunks(open_object(services.store, job.download_key))
    else:
        if format == "xlsx":
            xlsx_limits.check_rows(job.total)
        content = outcomes.export(services, job, format)
    return attachment(content, download_name(job, f"results.{format}"), MEDIA_TYPES[format])


@router.get("/jobs/{job_id}/rows", response_model=wire.Page[RecordedRow])
def list_rows(
    job_id: str,
    caller: CallerDep,
    services: ServicesDep,
    after: Annotated[str | None, Query(pattern=r"^row_[0-9]{1,15}_[0-9]{1,15}$")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    error: Annotated[str | None, Query(pattern=r"^[a-z_]+$", description="A cause, or `any`.")] = None,
) -> Response:
    """The outcomes so far, in the order that they were recorded."""
    job = catalog.get(services.db, caller, job_id)
    start = Cursor(*map(int, after.split("_")[1:])) if after else Cursor()
    rows: list[dict[str, Any]] = []
    size, more = 0, False
    for cursor, result in outcomes.recorded(services, job, start, error):
        more = len(rows) == limit or size > _PAGE_BYTES
        if more:
            break
        rows.append(_row(job, cursor, result))
        size += len(result.request) + len(result.reply.body)
    ends = {"first_id": rows[0]["id"] if rows else None, "last_id": rows[-1]["id"] if rows else None}
    # Written here, because an id may hold a lone surrogate, which pydantic cannot write.
    page = jsontext.dump({"object": "list", "data": rows, **ends, "has_more": more})
    return Response(page, media_type="application/json")


def _row(job: Job, cursor: Cursor, result: Result) -> dict[str, Any]:
    reply = result.reply
    output, finish_reason, error = job.endpoint.show(reply)
    prompt = job.endpoint.shown_prompt(jsontext.parse(result.request or b"{}"))
    response = {"status_code": reply.status, "body": jsontext.parse(reply.body)}
    return {
        "id": f"row_{cursor.position}_{cursor.offset}",
        "row": result.row,
        "custom_id": job.kind.custom_id(result),
        "prompt": media.abridge(prompt) if IMAGES in job.kind.needs else prompt,
        "output": output,
        "finish_reason": finish_reason,
        "error": error,
        "model": job.credits.of(result)["model"],
        "response": None if reply.status == NO_REPLY else response,
    }


@router.get("/jobs/{job_id}/throughput")
def get_throughput(job_id: str, caller: CallerDep, services: ServicesDep) -> Throughput:
    step, rates = progress.throughput(services.db, catalog.get(services.db, caller, job_id))
    return Throughput(step_seconds=step, rows_per_second=rates)
