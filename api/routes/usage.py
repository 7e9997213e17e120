"""Who ran how much on which model."""

from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, BeforeValidator

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.api.http.downloads import attachment
from headrace.base.errors import BadRequest
from headrace.formats.tables.csv.writing import csv_lines
from headrace.formats.tables.writing import MEDIA_TYPES
from headrace.storage.postgres import usage

router = APIRouter(tags=["operations"])


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise ValueError("it must be a day of the calendar, written as YYYY-MM-DD") from None


Day = Annotated[date, BeforeValidator(_day)]


class OwnersUsage(BaseModel):
    """One owner's use of one model. `cached_tokens` are among the `input_tokens`."""

    owner: str
    model: str
    jobs: int
    rows: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int


class UsageReport(BaseModel):
    object: Literal["list"] = "list"
    since: date | None
    until: date | None
    data: list[OwnersUsage]


@router.get(
    "/usage", response_model=UsageReport, responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}
)
def get_usage(
    caller: CallerDep,
    services: ServicesDep,
    since: Annotated[Day | None, Query(description="The first day, in UTC.")] = None,
    until: Annotated[Day | None, Query(description="The last day, in UTC.")] = None,
    format: Literal["json", "csv"] = "json",
) -> UsageReport | Response:
    """The jobs, rows and tokens that you ran on each model, deleted jobs included. An admin gets every owner's."""
    if since and until and since > until:
        raise BadRequest(f"since is {since}, which is after until, {until}.", param="since")
    found = usage.between(services.db, since, until, caller.scope)
    if format == "csv":
        return attachment(iter([csv_lines([usage.Usage._fields, *found], ",")]), "usage.csv", MEDIA_TYPES["csv"])
    return UsageReport(since=since, until=until, data=[OwnersUsage(**each._asdict()) for each in found])
