"""Every error that Headrace raises on purpose, each with a stable code."""

import errno
from collections.abc import Sequence


class HeadraceError(Exception):
    """The root error. `status` is the HTTP status that the api answers with."""

    code: str | None = None
    status = 500

    def __init__(
        self, message: str, *, code: str | None = None, param: str | None = None, line: int | None = None
    ) -> None:
        super().__init__(message)
        # Messages quote users' text, which may hold a lone surrogate that no encoder takes.
        self.message = message.encode("utf-8", "backslashreplace").decode()
        self.code = code or self.code
        self.param = param
        self.line = line

    def as_entry(self) -> dict[str, str | int | None]:
        """The error as an entry of a failed batch's `errors`."""
        return {"code": self.code, "message": self.message, "param": self.param, "line": self.line}


class BadRequest(HeadraceError):
    code = "invalid_request"
    status = 400


class BadInput(BadRequest):
    """A file, or one of its lines, cannot be read."""

    code = "invalid_file"


class BadLines(BadInput):
    """Several lines of a file are at fault."""

    def __init__(self, faults: Sequence[BadInput]) -> None:
        super().__init__(faults[0].message, code=faults[0].code, line=faults[0].line)
        self.faults = faults


class BadRow(BadRequest):
    """One row cannot be run. Its job goes on."""


class NoTokenizer(BadRequest):
    """A model's tokens cannot be counted outside its engine."""

    code = "no_tokenizer"


class PastXlsxLimit(BadRequest):
    """A workbook cannot hold a result. The other formats can."""

    code = "past_xlsx_limit"


class Unauthorized(HeadraceError):
    code = "invalid_api_key"
    status = 401


class Forbidden(HeadraceError):
    code = "forbidden"
    status = 403


class NotFound(HeadraceError):
    status = 404


class Stalled(HeadraceError):
    """A request's body stopped arriving. Nothing of it is kept, so it may be sent again."""

    code = "upload_stalled"
    status = 408


class Conflict(HeadraceError):
    status = 409


class TooLarge(HeadraceError):
    code = "too_large"
    status = 413


class OverLimit(HeadraceError):
    code = "rate_limit_exceeded"
    status = 429


class Unavailable(HeadraceError):
    """A dependency is down. The same call may work later."""

    code = "unavailable"
    status = 503


class Misconfigured(HeadraceError):
    """The operator has to change something."""

    code = "misconfigured"


class LeaseLost(HeadraceError):
    """The lease on a shard ran out, or its job was stopped. Another worker may hold the shard."""

    code = "lease_lost"


class EngineDead(HeadraceError):
    """The engine can answer nothing more. This is never recorded as a row's outcome."""

    code = "engine_dead"


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
