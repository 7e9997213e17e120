"""The parameters that several routes take."""

from typing import Annotated

from fastapi import Depends, Header, Query, Request

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.api.services.job_view import JobViews
from headrace.api.services.submission import Repetition
from headrace.base.ids import ID_PATTERN

ROW_ID_PATTERN = r"^row_[0-9]{1,15}_[0-9]{1,15}$"
# OpenAI's SDK waits ten minutes for a reply.
_REPEAT_SECONDS = 15 * 60


async def _repetition(
    request: Request, caller: CallerDep, idempotency_key: Annotated[str | None, Header(max_length=255)] = None
) -> Repetition:
    # OpenAI's and Anthropic's SDKs send no key, and only count their tries.
    if request.headers.get("x-stainless-retry-count", "0") == "0":
        return Repetition(idempotency_key, 0)
    # An SDK also tries again after a 429, and a job from before that refusal is not this request's.
    since_refusal = request.app.state.limiter.seconds_since_refused_post(caller.owner)
    return Repetition(idempotency_key, min(_REPEAT_SECONDS, since_refusal))


async def _views(request: Request, services: ServicesDep) -> JobViews:
    return JobViews(services, request.url.hostname)


Limit = Annotated[int, Query(ge=1, le=100)]
Id = Annotated[str | None, Query(pattern=ID_PATTERN)]
ViewsDep = Annotated[JobViews, Depends(_views)]
RepetitionDep = Annotated[Repetition, Depends(_repetition)]
