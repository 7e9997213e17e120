"""A job's rows so far, each beside its prompt."""

import math
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.api.http.filters import FiltersDep
from headrace.api.wire import openai as wire
from headrace.base.errors import NotFound
from headrace.base.settings import MIB
from headrace.formats import jsontext
from headrace.jobs.endpoints import media
from headrace.jobs.endpoints.kinds import IMAGES
from headrace.jobs.job import Job
from headrace.jobs.outcomes.verdicts import RowFilter
from headrace.jobs.records import NO_REPLY
from headrace.storage.postgres import catalog
from headrace.storage.recorded import Cursor, Found, Recorded

router = APIRouter(tags=["jobs"])

_PAGE_BYTES = 16 * MIB
_SEARCH_SECONDS = 2
_ROW_ID = r"^row_[0-9]{1,15}_[0-9]{1,15}$"


class RecordedRow(BaseModel):
    id: str
    row: int
    custom_id: object
    prompt: object
    output: object
    finish_reason: object
    outcome: str
    error: str | None
    confidence: float | None
    # The right answer as it was read, or with a schema's properties an object of them.
    gold: object
    correct: bool | None
    model: str | None
    response: dict[str, object] | None


@router.get("/jobs/{job_id}/rows", response_model=wire.Page[RecordedRow])
def list_rows(
    job_id: str,
    caller: CallerDep,
    services: ServicesDep,
    filters: FiltersDep,
    after: Annotated[str | None, Query(pattern=_ROW_ID)] = None,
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
        is_full = len(rows) == limit or size > _PAGE_BYTES
        if is_full:
            break
        rows.append(_row(job, found))
        size += found.result.size()
    first_id, last_id = (rows[0]["id"], rows[-1]["id"]) if rows else (None, None)
    if recorded.paused_at:
        last_id = _row_id(recorded.paused_at)
    has_more = is_full or recorded.paused_at is not None
    return _json({"object": "list", "data": rows, "first_id": first_id, "last_id": last_id, "has_more": has_more})


@router.get("/jobs/{job_id}/rows/{row_id}", response_model=RecordedRow)
def get_row(
    job_id: str, row_id: Annotated[str, Path(pattern=_ROW_ID)], caller: CallerDep, services: ServicesDep
) -> Response:
    job = catalog.get(services.db, caller, job_id)
    found = Recorded(services, job, RowFilter()).at(_cursor(row_id))
    if found is None:
        raise NotFound(f"The job has no row with the id {row_id}.")
    return _json(_row(job, found))


def _cursor(row_id: str) -> Cursor:
    _, position, offset = row_id.split("_")
    return Cursor(int(position), int(offset))


def _row_id(cursor: Cursor) -> str:
    return f"row_{cursor.position}_{cursor.offset}"


def _json(value: object) -> Response:
    # A custom_id may hold a lone surrogate, which pydantic cannot write.
    return Response(jsontext.dump(value), media_type="application/json")


def _row(job: Job, found: Found) -> dict[str, object]:
    cursor, result, verdict = found
    reply, grade = result.reply, verdict.grade
    output, finish_reason, *_ = verdict.chosen or job.endpoint.show(reply)
    prompt = job.endpoint.shown_prompt(jsontext.parse(result.request or b"{}"))
    if IMAGES in job.kind.needs:
        media.abridge(prompt)
    response = {"status_code": reply.status, "body": jsontext.parse(reply.body)}
    return {
        "id": _row_id(cursor),
        "row": result.row,
        "custom_id": job.kind.custom_id(result),
        "prompt": prompt,
        "output": output,
        "finish_reason": finish_reason,
        "outcome": verdict.outcome,
        "error": verdict.error,
        "confidence": verdict.confidence,
        "gold": verdict.gold,
        "correct": grade and grade.is_correct,
        "model": job.provenance.of(result)["model"],
        "response": None if reply.status == NO_REPLY else response,
    }
