"""A recorded row, beside its prompt."""

from pydantic import BaseModel

from headrace.base.settings import MIB
from headrace.formats import jsontext
from headrace.jobs.endpoints import media
from headrace.jobs.endpoints.kinds import IMAGES
from headrace.jobs.job import Job
from headrace.jobs.records import NO_REPLY
from headrace.storage.recorded import Cursor, Found

# A page of rows ends once it has this much.
PAGE_BYTES = 16 * MIB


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


def id_at(cursor: Cursor) -> str:
    return f"row_{cursor.position}_{cursor.offset}"


def shown_row(job: Job, found: Found) -> dict[str, object]:
    cursor, result, verdict = found
    reply, grade = result.reply, verdict.grade
    output, finish_reason, *_ = verdict.chosen or job.endpoint.show(reply)
    prompt = job.endpoint.shown_prompt(jsontext.parse(result.request or b"{}"))
    if IMAGES in job.kind.needs:
        media.abridge(prompt)
    response = {"status_code": reply.status, "body": jsontext.parse(reply.body)}
    return {
        "id": id_at(cursor),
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
