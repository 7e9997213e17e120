"""Who is calling, and whether they are within their limits."""

import math
import threading
import time
from collections.abc import Iterator
from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Request
from fastapi.security import APIKeyHeader, HTTPAuthorizationCredentials, HTTPBearer

from headrace.base.errors import Forbidden, OverLimit, Unauthorized
from headrace.storage.postgres import keys
from headrace.storage.postgres.keys import Caller
from headrace.storage.services import Services

COOKIE = "headrace_session"
# This header guards against cross-site requests, since another site cannot make a browser send it.
PAGE_HEADER = "x-headrace-page"
# The owner that the page believes is signed in. Another tab may have replaced the cookie.
_OWNER_HEADER = "x-headrace-owner"
_BURST_SECONDS = 2


class RateLimiter:
    """A token bucket for each owner, in this process."""

    def __init__(self) -> None:
        self._buckets: dict[str, tuple[float, float]] = {}
        self._refused_at: dict[str, float] = {}
        self._lock = threading.Lock()

    def allow(self, owner: str, rate: float) -> bool:
        most = max(rate * _BURST_SECONDS, 1)
        with self._lock:
            now = time.monotonic()
            tokens, then = self._buckets.get(owner, (most, now))
            tokens = min(most, tokens + (now - then) * rate)
            is_allowed = tokens >= 1
            self._buckets[owner] = (tokens - 1 if is_allowed else tokens, now)
        return is_allowed

    def note_refused_post(self, owner: str) -> None:
        self._refused_at[owner] = time.monotonic()

    def seconds_since_refused_post(self, owner: str) -> float:
        return time.monotonic() - self._refused_at.get(owner, -math.inf)


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


ServicesDep = Annotated[Services, Depends(_services)]


def require_page(request: Request) -> None:
    if PAGE_HEADER not in request.headers or request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise Forbidden("Only the status page itself can make this request.", code="cross_site_request")


def _digests(request: Request, services: Services, bearer: str | None, api_key: str | None) -> Iterator[bytes]:
    """The digest of each key that the request offers. A gateway may have put its own key in either header."""
    for key in (bearer, api_key):
        if key:
            yield keys.digest(key)
    if not bearer and (token := request.cookies.get(COOKIE)):
        if request.method != "GET":
            require_page(request)
        if digest := keys.session_key(services.db, token):
            yield digest


_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
_ApiKey = Annotated[str | None, Depends(APIKeyHeader(name="x-api-key", auto_error=False))]


def identify(request: Request, services: ServicesDep, bearer: _Bearer, api_key: _ApiKey) -> Caller | None:
    digests = _digests(request, services, bearer.credentials if bearer else None, api_key)
    callers = (keys.caller_of(services.db, services.settings, digest) for digest in digests)
    return next(filter(None, callers), None)


def _caller(request: Request, services: ServicesDep, bearer: _Bearer, api_key: _ApiKey) -> Caller:
    caller = identify(request, services, bearer, api_key)
    if caller is None:
        advice = "Send an API key: `Authorization: Bearer KEY`."
        raise Unauthorized("The API key is wrong." if bearer or api_key else advice)
    expected = request.headers.get(_OWNER_HEADER)
    if expected is not None and unquote(expected) != caller.owner:
        raise Unauthorized("Someone else has signed in on this browser.")
    rate = services.settings.limit(caller.owner, "max_requests_per_second")
    limiter: RateLimiter = request.app.state.limiter
    if not limiter.allow(caller.owner, rate):
        if request.method == "POST":
            limiter.note_refused_post(caller.owner)
        raise OverLimit(f"You are past your limit of {rate:g} requests a second (max_requests_per_second).")
    return caller


CallerDep = Annotated[Caller, Depends(_caller)]
