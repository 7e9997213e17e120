"""Every failure leaves in OpenAI's error envelope."""

import json
import logging

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from headrace.base.errors import BadRequest, HeadraceError, Unavailable

_KINDS = {429: "rate_limit_error"}

log = logging.getLogger(__name__)


def envelope(error: HeadraceError, status: int | None = None) -> Response:
    status = status or error.status
    kind = "server_error" if status >= 500 else _KINDS.get(status, "invalid_request_error")
    body = {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}
    passing = status in (408, 503) or error.code == "rate_limit_exceeded"
    # OpenAI's SDK would otherwise repeat every 409 and 429.
    headers = {"x-should-retry": "true", "retry-after": "1"} if passing else {"x-should-retry": "false"}
    if status == 401:
        headers["www-authenticate"] = "Bearer"
    if status == 408:
        # The rest of the body may never come, and the connection is of no use until it has.
        headers["connection"] = "close"
    return Response(json.dumps(body), status, headers, "application/json")


def _ours(_: Request, error: Exception) -> Response:
    assert isinstance(error, HeadraceError)
    if isinstance(error, Unavailable):
        # The detail names hosts, which are the operator's to know.
        log.warning(error.message)
        error = Unavailable(f"{error.message.partition(':')[0].removesuffix('.')}. Try again shortly.")
    return envelope(error)


def _invalid(_: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    fault = error.errors()[0]
    param = ".".join(str(step)[:100] for step in fault["loc"][1:] if step != "[key]") or None
    if fault["type"] == "missing":
        code, message = "missing_required_parameter", f"Missing required parameter: '{param or 'body'}'."
    elif fault["type"] == "extra_forbidden":
        code, message = "unknown_parameter", f"Unknown parameter: '{param}'."
    else:
        code = "invalid_type" if fault["type"].endswith(("_type", "_parsing")) else "invalid_value"
        message = f"Invalid '{param or 'body'}': {fault['msg']}."
    return envelope(BadRequest(message, code=code, param=param))


def _routing(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{error.detail}: {request.method} {request.url.path:.200}"
    response = envelope(HeadraceError(message), error.status_code)
    response.headers.update(error.headers or {})
    return response


def _gone(_: Request, __: Exception) -> Response:
    return envelope(BadRequest("The client disconnected."))


def _unexpected(_: Request, __: Exception) -> Response:
    return envelope(HeadraceError("An unexpected error. The api's log has its place.", code="internal_error"))


def install(app: FastAPI) -> None:
    app.add_exception_handler(HeadraceError, _ours)
    app.add_exception_handler(RequestValidationError, _invalid)
    app.add_exception_handler(HTTPException, _routing)
    app.add_exception_handler(ClientDisconnect, _gone)
    app.add_exception_handler(Exception, _unexpected)
