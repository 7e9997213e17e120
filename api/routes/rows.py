"""A job's rows so far, each beside its prompt."""

import math
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.api.http.exact_json import exact_json
from headrace.api.http.filters import FiltersDep
from headrace.api.http.parameters import ROW_ID_PATTERN
from headrace.api.wire import openai as wire
from headrace.api.wire.rows import PAGE_BYTES, RecordedRow, id_at, shown_row
from headrace.base.errors import NotFound
from headrace.jobs.outcomes.verdicts import RowFilter
from headrace.storage.postgres import catalog
from headrace.storage.recorded import Cursor, Recorded

router = APIRouter(tags=["jobs"])

_SEARCH_SECONDS = 2


@router.get("/jobs/{job_id}/rows", response_model=wire.Page[RecordedRow])
def list_rows(
    job_id: str,
    caller: CallerDep,
    services: ServicesDep,
    filters: FiltersDep,
    after: Annotated[str | None, Query(pattern=ROW_ID_PATTERN)] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Response:
    """The outcomes so far, in the order that they were recorded. A search may give a short page, and have more."""
    job = catalog.get(services.db, caller, job_id)
    wanted = filters.of(job)
    recorded = Recorded(services, job, wanted)
    rows: list[dict[str, object]] = []
    size, is_full = 0, False
    start = _cursor(after) if after else Cursor()
    for found in recorded.after(start, _SEARCH_SECONDS if wanted.searches else math.inf):
        is_full = len(rows) == limit or size > PAGE_BYTES
        if is_full:
            break
        rows.append(shown_row(job, found))
        size += found.result.size()
    first_id, last_id = (rows[0]["id"], rows[-1]["id"]) if rows else (None, None)
    if recorded.paused_at:
        last_id = id_at(recorded.paused_at)
    has_more = is_full or recorded.paused_at is not None
    return exact_json({"object": "list", "data": rows, "first_id": first_id, "last_id": last_id, "has_more": has_more})


@router.get("/jobs/{job_id}/rows/{row_id}", response_model=RecordedRow)
def get_row(
    job_id: str, row_id: Annotated[str, Path(pattern=ROW_ID_PATTERN)], caller: CallerDep, services: ServicesDep
) -> Response:
    job = catalog.get(services.db, caller, job_id)
    found = Recorded(services, job, RowFilter()).at(_cursor(row_id))
    if found is None:
        raise NotFound(f"The job has no row with the id {row_id}.")
    return exact_json(shown_row(job, found))


def _cursor(row_id: str) -> Cursor:
    _, position, offset = row_id.split("_")
    return Cursor(int(position), int(offset))
