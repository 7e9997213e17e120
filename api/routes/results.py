"""A job's results, and figures about them."""

from fastapi import APIRouter, Response
from pydantic import BaseModel

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.api.http.downloads import attachment, chunks
from headrace.api.http.filters import FiltersDep
from headrace.api.wire.jobs import Summary
from headrace.base.errors import Conflict
from headrace.formats.tables.result_column import ResultFormat
from headrace.formats.tables.writing import MEDIA_TYPES
from headrace.formats.tables.xlsx import limits as xlsx_limits
from headrace.jobs.naming import download_name
from headrace.jobs.outcomes.verdicts import RowFilter
from headrace.storage import outcomes, recorded
from headrace.storage.postgres import catalog, progress
from headrace.storage.s3.streams import open_object

router = APIRouter(tags=["jobs"])


class Throughput(BaseModel):
    step_seconds: float
    rows_per_second: list[float]


@router.get("/jobs/{job_id}/results", response_class=Response)
def get_results(
    job_id: str, caller: CallerDep, services: ServicesDep, filters: FiltersDep, format: ResultFormat | None = None
) -> Response:
    """Every outcome, or those that the filters take, in input order."""
    job = catalog.get(services.db, caller, job_id)
    if job.outcomes_key is None:
        advice = "Its errors say why." if job.ended_at else "The rows so far are at /rows."
        raise Conflict(f"The job is {job.status}, and has no results. {advice}")
    format = format or job.kind.format
    wanted = filters.of(job)
    is_whole = wanted == RowFilter()
    if is_whole and format == job.kind.format and job.download_key and not job.download_bucket:
        content = chunks(open_object(services.store, job.download_key))
    else:
        if is_whole and format == "xlsx":
            xlsx_limits.check_rows(job.total)
        content = outcomes.export(services, job, format, wanted)
    return attachment(content, download_name(job, f"results.{format}"), MEDIA_TYPES[format])


@router.get("/jobs/{job_id}/summary")
def get_summary(job_id: str, caller: CallerDep, services: ServicesDep) -> Summary:
    """What came out: the rows of each outcome, of each label, and in each tenth of confidence, and the score."""
    job = catalog.get(services.db, caller, job_id)
    if job.ended_at is None:
        raise Conflict(f"The job is {job.status}. It has a summary once it has ended. The rows so far are at /rows.")
    return Summary.of(job, recorded.answer_counts_of(services, job))


@router.get("/jobs/{job_id}/throughput")
def get_throughput(job_id: str, caller: CallerDep, services: ServicesDep) -> Throughput:
    step, rates = progress.throughput(services.db, catalog.get(services.db, caller, job_id))
    return Throughput(step_seconds=step, rows_per_second=rates)
