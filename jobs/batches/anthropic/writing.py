"""Writes results and errors in Anthropic's format."""

from collections.abc import Iterable

from headrace.formats import jsontext
from headrace.jobs.job import Job, Status
from headrace.jobs.records import NO_REPLY, Reply, Result

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
_STATUS_OF_CAUSE = {"model_not_found": 404, "request_timeout": 504, "wrong_kind": 400}
_NEVER_RAN = {"batch_cancelled": "canceled", "batch_expired": "expired"}
_CAUSE_OF_ENDING = {Status.CANCELLED: "batch_cancelled", Status.EXPIRED: "batch_expired"}


def error_envelope(status: int, message: str, code: str | None, request_id: str | None) -> dict[str, object]:
    """`code` is Headrace's own addition."""
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message, "code": code}, "request_id": request_id}


def failure_type(cause: str | None) -> str:
    return _NEVER_RAN.get(str(cause), "errored")


def reply_to_all(job: Job) -> Reply:
    """Every request's reply, for a job that ended with no results. A Message Batch cannot fail as a whole."""
    code, message = (job.errors[0]["code"], job.errors[0]["message"]) if job.errors else (None, "")
    return Reply.missing(_CAUSE_OF_ENDING.get(job.status) or code or "error", message)


def result_lines(results: Iterable[Result]) -> bytes:
    return b"".join(b'{"custom_id":%b,"result":%b}\n' % (result.id, _result(result.reply)) for result in results)


def _result(reply: Reply) -> bytes:
    if reply.ok:
        return b'{"type":"succeeded","message":%b}' % jsontext.to_ascii(reply.body)
    result: dict[str, object] = {"type": failure_type(reply.cause)}
    if result["type"] == "errored":
        status = _STATUS_OF_CAUSE.get(str(reply.cause), 500 if reply.status == NO_REPLY else reply.status)
        result["error"] = error_envelope(status, reply.message, reply.cause, None)
    return jsontext.dump(result)
