"""Every failure is sent in OpenAI's error envelope, or in Anthropic's on Anthropic's routes."""

import json
import logging

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from headrace.base.errors import BadRequest, HeadraceError, Unavailable
from headrace.jobs.batches.anthropic.writing import error_envelope

_KINDS = {429: "rate_limit_error"}

log = logging.getLogger(__name__)


def _body(scope: Scope, error: HeadraceError, status: int) -> dict[str, object]:
    if scope["path"].startswith("/v1/messages"):
        return error_envelope(status, error.message, error.code, scope["request_id"])
    kind = "server_error" if status >= 500 else _KINDS.get(status, "invalid_request_error")
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}


def envelope(scope: Scope, error: HeadraceError, status: int | None = None) -> Response:
    status = status or error.status
    is_temporary = status in (408, 503) or error.code == "rate_limit_exceeded"
    # The SDKs would otherwise repeat every 409 and 429.
    headers = {"x-should-retry": "true", "retry-after": "1"} if is_temporary else {"x-should-retry": "false"}
    if status == 401:
        headers["www-authenticate"] = "Bearer"
    if status == 408:
        # The rest of the body may never come, and the connection is of no use until it has.
        headers["connection"] = "close"
    return Response(json.dumps(_body(scope, error, status)), status, headers, "application/json")


def _invalid(error: RequestValidationError) -> BadRequest:
    fault = error.errors()[0]
    param = ".".join(str(step)[:100] for step in fault["loc"][1:] if step != "[key]") or None
    if fault["type"] == "missing":
        code, message = "missing_required_parameter", f"Missing required parameter: '{param or 'body'}'."
    elif fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        code, message = "unknown_parameter", f"Unknown parameter: '{param}'."
    else:
        code = "invalid_type" if fault["type"].endswith(("_type", "_parsing")) else "invalid_value"
        message = f"Invalid '{param or 'body'}': {fault['msg']}."
    return BadRequest(message, code=code, param=param)


def _as_ours(error: Exception) -> HeadraceError:
    match error:
        case Unavailable():
            # The detail names hosts, so it goes only to the operator's log.
            log.warning(error.message)
            return Unavailable(f"{error.message.partition(':')[0].removesuffix('.')}. Try again shortly.")
        case HeadraceError():
            return error
        case RequestValidationError():
            return _invalid(error)
        case ClientDisconnect():
            return BadRequest("The client disconnected.")
    return HeadraceError("An unexpected error. The api's log has its place.", code="internal_error")


def _handle(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        return envelope(request.scope, _as_ours(error))
    message = f"{error.detail}: {request.method} {request.url.path:.200}"
    response = envelope(request.scope, HeadraceError(message), error.status_code)
    response.headers.update(error.headers or {})
    return response


def install(app: FastAPI) -> None:
    for kind in (HeadraceError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _handle)
