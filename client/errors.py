"""What the client raises. The server has errors of its own, since this package is also installed without it."""


class HeadraceError(Exception):
    """The root error. `status` is the HTTP status that the service gave, or would give."""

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


class ApiError(HeadraceError):
    """The service refused a request. It has `status`, `code`, `param` and `message`."""


class BadRequest(HeadraceError):
    """The client refused an argument, and sent nothing."""

    code = "invalid_request"
    status = 400


class JobFailed(HeadraceError):
    """A job ended with no results. `code`, `param` and `line` are those of its first error."""


class Misconfigured(HeadraceError):
    """Something has to be set or installed."""

    code = "misconfigured"


class Unavailable(HeadraceError):
    """The service cannot be reached. The same call may work later."""

    code = "unavailable"
    status = 503
