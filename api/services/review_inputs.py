"""A review where a new job names it: as `gold`, or as the input of `examples`."""

from dataclasses import replace

from headrace.api.services.reviews import Review
from headrace.base.errors import BadRequest, Conflict, NotFound
from headrace.base.ids import is_id
from headrace.jobs.options import JobOptions
from headrace.jobs.quality.review_table import RIGHT_ANSWER, answer_column
from headrace.storage.postgres import catalog
from headrace.storage.postgres.keys import Caller
from headrace.storage.services import Services


def review_named(services: Services, caller: Caller, name: object, param: str) -> Review | None:
    """None unless `name` is a job's id followed by `/review`."""
    job_id, _, ending = name.partition("/") if isinstance(name, str) else ("", "", "")
    if not (ending == "review" and is_id(job_id) and catalog.is_job_id(job_id)):
        return None
    try:
        return Review(services, caller, job_id)
    except (BadRequest, Conflict, NotFound) as error:
        raise BadRequest(f"For {param}: {error.message}", param=param) from None


def with_reviews(services: Services, caller: Caller, options: JobOptions) -> JobOptions:
    """The options with `review` filled in, and with the column that a review's examples have their answers in."""
    examples = options.examples
    if examples and (review := review_named(services, caller, examples.input, "examples")):
        # The reviewed table may have a column of that name itself.
        answer = answer_column(review.job.report) if examples.answer == RIGHT_ANSWER else examples.answer
        options = replace(options, examples=replace(examples, answer=answer))
    review = review_named(services, caller, options.gold, "gold")
    return replace(options, review=review.as_gold() if review else None)
