"""How a request to create a job says that it may have been sent before."""

from typing import Annotated

from fastapi import Depends, Header, Request

from headrace.api.http.access import CallerDep
from headrace.api.services.submission import Repetition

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


RepetitionDep = Annotated[Repetition, Depends(_repetition)]
