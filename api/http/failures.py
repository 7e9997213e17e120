"""Every failure leaves in OpenAI's error envelope, or on Anthropic's routes in theirs."""

import json
import logging
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from headrace.base.errors import BadRequest, HeadraceError, Unavailable
from headrace.jobs.batches.anthropic.writing import error_envelope

_KINDS = {429: "rate_limit_error"}

log = logging.getLogger(__name__)


def _body(scope: Scope, error: HeadraceError, status: int) -> dict[str, Any]:
    if scope["path"].startswith("/v1/messages"):
        return error_envelope(status, error.message, error.code, scope["request_id"])
    kind = "server_error" if status >= 500 else _KINDS.get(status, "invalid_request_error")
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}


def envelope(scope: Scope, error: HeadraceError, status: int | None = None) -> Response:
    status = status or error.status
    passing = status in (408, 503) or error.code == "rate_limit_exceeded"
    # The SDKs would otherwise repeat every 409 and 429.
    headers = {"x-should-retry": "true", "retry-after": "1"} if passing else {"x-should-retry": "false"}
    if status == 401:
        headers["www-authenticate"] = "Bearer"
    if status == 408:
        # The rest of the body may never come, and the connection is of no use until it has.
        headers["connection"] = "close"
    return Response(json.dumps(_body(scope, error, status)), status, headers, "application/json")


def _ours(request: Request, error: Exception) -> Response:
    assert isinstance(error, HeadraceError)
    if isinstance(error, Unavailable):
        # The detail names hosts, which are the operator's to know.
        log.warning(error.message)
        error = Unavailable(f"{error.message.partition(':')[0].removesuffix('.')}. Try again shortly.")
    return envelope(request.scope, error)


def _invalid(request: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    fault = error.errors()[0]
    param = ".".join(str(step)[:100] for step in fault["loc"][1:] if step != "[key]") or None
    if fault["type"] == "missing":
        code, message = "missing_required_parameter", f"Missing required parameter: '{param or 'body'}'."
    elif fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        code, message = "unknown_parameter", f"Unknown parameter: '{param}'."
    else:
        code = "invalid_type" if fault["type"].endswith(("_type", "_parsing")) else "invalid_value"
        message = f"Invalid '{param or 'body'}': {fault['msg']}."
    return envelope(request.scope, BadRequest(message, code=code, param=param))


def _routing(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{error.detail}: {request.method} {request.url.path:.200}"
    response = envelope(request.scope, HeadraceError(message), error.status_code)
    response.headers.update(error.headers or {})
    return response


def _gone(request: Request, _: Exception) -> Response:
    return envelope(request.scope, BadRequest("The client disconnected."))


def _unexpected(request: Request, _: Exception) -> Response:
    return envelope(
        request.scope, HeadraceError("An unexpected error. The api's log has its place.", code="internal_error")
    )


def install(app: FastAPI) -> None:
    app.add_exception_handler(HeadraceError, _ours)
    app.add_exception_handler(RequestValidationError, _invalid)
    app.add_exception_handler(HTTPException, _routing)
    app.add_exception_handler(ClientDisconnect, _gone)
    app.add_exception_handler(Exception, _unexpected)
