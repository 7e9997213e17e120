"""A job's review, and the verdicts in it."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool

from headrace.api.wire.rows import RecordedRow
from headrace.api.wire.scores import Accuracy, accuracy_fields
from headrace.jobs.job import Job
from headrace.jobs.quality.review_judging import Judgment
from headrace.jobs.quality.review_table import answer_column
from headrace.storage.postgres.judgments import Counts

_MOST_CHARACTERS = 20_000


class Review(Accuracy):
    """`rows` were judged, of the `size` that can be, and `answers` of them have a right answer."""

    # What `gold` and `examples.input` take.
    id: str
    size: int
    answers: int
    # The places with no verdict before the last that has one, and the place after that one.
    skipped: int
    next: int | None
    # The column of right answers in the review's table.
    answer_column: str

    @classmethod
    def of(cls, job: Job, size: int, counts: Counts) -> Self:
        rows, correct, answers, last_place = counts
        return cls(
            id=f"{job.id}/review",
            size=size,
            **accuracy_fields(rows, correct),
            answers=answers,
            skipped=last_place - rows,
            next=last_place + 1 if last_place < size else None,
            answer_column=answer_column(job.report),
        )


class NewVerdict(BaseModel):
    """Either whether the job's answer is correct, or the right answer."""

    model_config = ConfigDict(extra="forbid")

    correct: StrictBool | None = None
    answer: Annotated[str | None, Field(max_length=_MOST_CHARACTERS)] = None


class Verdict(BaseModel):
    correct: bool
    answer: str | None

    @classmethod
    def of(cls, judgment: Judgment) -> Self:
        return cls(correct=judgment.correct, answer=judgment.answer)


class JudgedReview(Review):
    verdict: Verdict


class ReviewRow(RecordedRow):
    place: int
    verdict: Verdict | None


class ReviewRows(BaseModel):
    object: str = "list"
    data: list[ReviewRow]
    has_more: bool
