"""Two jobs on the same rows, side by side."""

from fastapi import APIRouter, Response

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.api.http.downloads import attachment
from headrace.api.services.comparisons import comparer_of
from headrace.api.wire.scores import Comparison
from headrace.formats.tables import writing
from headrace.formats.tables.result_column import ResultFormat

router = APIRouter(tags=["jobs"])


@router.get("/jobs/{job_id}/compare/{other_id}")
def compare_jobs(job_id: str, other_id: str, caller: CallerDep, services: ServicesDep) -> Comparison:
    """How often two ended jobs agree on the rows that both ran, and with gold, whether the other job, B, is better."""
    return Comparison.of(comparer_of(services, caller, job_id, other_id).changes())


@router.get("/jobs/{job_id}/compare/{other_id}/rows", response_class=Response)
def get_differences(
    job_id: str, other_id: str, caller: CallerDep, services: ServicesDep, format: ResultFormat = "jsonl"
) -> Response:
    """The input rows whose answers differ, in order, each with both answers."""
    comparer = comparer_of(services, caller, job_id, other_id)
    comparer.changes()  # Different inputs may show only in the last row, when it would be too late to refuse.
    content = writing.write(comparer.differences(), format, services.settings.scratch_dir)
    return attachment(content, f"differences.{format}", writing.MEDIA_TYPES[format])
