"""A person's verdicts on a random sample of a job's rows."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.api.http.downloads import attachment
from headrace.api.http.exact_json import exact_json
from headrace.api.services.reviews import Review
from headrace.api.wire import reviews as wire
from headrace.api.wire.rows import PAGE_BYTES, shown_row
from headrace.formats.tables import writing
from headrace.formats.tables.result_column import ResultFormat
from headrace.jobs.naming import download_name
from headrace.jobs.quality.review_order import MOST_PLACES

router = APIRouter(tags=["jobs"])


def _review(job_id: str, caller: CallerDep, services: ServicesDep) -> Review:
    return Review(services, caller, job_id)


ReviewDep = Annotated[Review, Depends(_review)]


@router.get("/jobs/{job_id}/review")
def get_review(review: ReviewDep) -> wire.Review:
    """How far the review has come, and the accuracy that it shows."""
    return review.view()


@router.get("/jobs/{job_id}/review/rows", response_model=wire.ReviewRows)
def list_review_rows(
    review: ReviewDep,
    after: Annotated[int, Query(ge=0, le=MOST_PLACES)] = 0,
    limit: Annotated[int, Query(ge=1, le=MOST_PLACES)] = 20,
) -> Response:
    """The rows after the place `after`, in the review's random order, each with any verdict."""
    rows: list[dict[str, object]] = []
    size = 0
    for place, found, judgment in review.rows(after, limit):
        verdict = judgment and wire.Verdict.of(judgment).model_dump()
        rows.append(shown_row(review.job, found) | {"place": place, "verdict": verdict})
        size += found.result.size()
        if size > PAGE_BYTES:
            break
    return exact_json({"object": "list", "data": rows, "has_more": after + len(rows) < review.size})


@router.put("/jobs/{job_id}/review/rows/{place}")
def put_verdict(review: ReviewDep, place: int, given: wire.NewVerdict) -> wire.JudgedReview:
    """Store the verdict on the row in this place, or replace it."""
    verdict = wire.Verdict.of(review.judge(place, given))
    return wire.JudgedReview(**dict(review.view()), verdict=verdict)


@router.delete("/jobs/{job_id}/review/rows/{place}")
def delete_verdict(review: ReviewDep, place: int) -> wire.Review:
    review.take_back(place)
    return review.view()


@router.get("/jobs/{job_id}/review/results", response_class=Response)
def get_review_results(review: ReviewDep, services: ServicesDep, format: ResultFormat | None = None) -> Response:
    """The judged rows in input order, each with the job's answer, `correct` and the right answer."""
    format = format or review.job.kind.format
    content = writing.write(review.table(), format, services.settings.scratch_dir)
    return attachment(content, download_name(review.job, f"review.{format}"), writing.MEDIA_TYPES[format])
