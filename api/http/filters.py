"""The query parameters that choose some of a job's rows."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Query

from headrace.jobs.job import Job
from headrace.jobs.outcomes.verdicts import RowFilter

_OUTCOME = "An outcome. `any` is any failure, and `flawed` is any but `whole`."
_Confidence = Annotated[float | None, Query(ge=0, le=1)]


@dataclass
class Filters:
    error: Annotated[str | None, Query(pattern=r"^[a-z_]+$", description=_OUTCOME)] = None
    label: str | None = None
    confidence_from: _Confidence = None
    confidence_below: _Confidence = None
    correct: Annotated[bool | None, Query(description="False for the scored rows that are wrong.")] = None
    gold: Annotated[str | None, Query(description="A right answer. With `label`, the rows of one confusion.")] = None
    property: Annotated[str | None, Query(description="The property that `correct`, `gold` and `label` are of.")] = None

    def of(self, job: Job) -> RowFilter:
        """Raises BadRequest."""
        part = None
        if self.correct is not None or self.gold is not None or self.property is not None:
            part = job.kind.scored_part(job, self.property, is_needed=(self.gold, self.label) != (None, None))
        confidence = self.confidence_from, self.confidence_below
        return RowFilter(self.error, self.label, *confidence, self.correct, self.gold, part)


FiltersDep = Annotated[Filters, Depends()]
