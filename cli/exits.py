"""The command's exit codes."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    ROWS_FAILED = 3
    STOPPED_EARLY = 4
    UNAVAILABLE = 5


EPILOG = (
    "Exit codes: 0 done; 1 refused or failed; 2 wrong usage; 3 completed, but some rows failed or were flagged; "
    "4 cancelled or expired; 5 the service or a dependency cannot be reached; 130 interrupted."
)


def of_job(status: str, rows_with_errors: int) -> Exit:
    if status == "completed":
        return Exit.ROWS_FAILED if rows_with_errors else Exit.OK
    return {"failed": Exit.FAILED, "cancelled": Exit.STOPPED_EARLY, "expired": Exit.STOPPED_EARLY}.get(status, Exit.OK)
