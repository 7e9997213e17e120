"""Two jobs on the same rows, side by side."""

from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Query, Response

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.api.http.downloads import attachment
from headrace.api.http.exact_json import exact_json
from headrace.api.http.parameters import ROW_ID_PATTERN, Limit
from headrace.api.services.comparisons import comparer_of
from headrace.api.wire.openai import Page
from headrace.api.wire.scores import ChangedRow, Comparison
from headrace.formats.tables import writing
from headrace.formats.tables.result_column import ResultFormat
from headrace.jobs.quality.comparing import Change

router = APIRouter(tags=["jobs"])


@router.get("/jobs/{job_id}/compare/{other_id}")
def compare_jobs(job_id: str, other_id: str, caller: CallerDep, services: ServicesDep) -> Comparison:
    """How often two ended jobs agree on the rows that both ran, and with gold, whether the other job, B, is better."""
    return Comparison.of(comparer_of(services, caller, job_id, other_id).changes())


@router.get("/jobs/{job_id}/compare/{other_id}/changes", response_model=Page[ChangedRow])
def list_changes(
    job_id: str,
    other_id: str,
    caller: CallerDep,
    services: ServicesDep,
    change: Change | None = None,
    after: Annotated[str, Query(pattern=ROW_ID_PATTERN)] = "row_0_0",
    limit: Limit = 20,
) -> Response:
    """A page of the rows whose answers differ, in input order, with both answers side by side."""
    _, row, piece = after.split("_")
    found = comparer_of(services, caller, job_id, other_id).shown(change, (int(row), int(piece)))
    page = Page[ChangedRow].of([ChangedRow.of(each) for each in islice(found, limit + 1)], limit)
    return exact_json(page.model_dump())


@router.get("/jobs/{job_id}/compare/{other_id}/rows", response_class=Response)
def get_differences(
    job_id: str,
    other_id: str,
    caller: CallerDep,
    services: ServicesDep,
    format: ResultFormat = "jsonl",
    change: Change | None = None,
) -> Response:
    """The input rows whose answers differ, in order, each with both answers."""
    comparer = comparer_of(services, caller, job_id, other_id)
    comparer.changes()  # Different inputs may show only in the last row, when it would be too late to refuse.
    content = writing.write(comparer.differences(change), format, services.settings.scratch_dir)
    return attachment(content, f"differences.{format}", writing.MEDIA_TYPES[format])
