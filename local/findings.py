"""The result of one check of this machine."""

from typing import NamedTuple


class Finding(NamedTuple):
    """A finding that is `ok` and still has a remedy is a warning."""

    check: str
    ok: bool
    detail: str
    remedy: str | None

    def __str__(self) -> str:
        mark = "warn" if self.remedy else "ok  "
        if not self.ok:
            mark = "FAIL"
        return "\n      ".join(filter(None, [f"{mark}  {self.check}: {self.detail}", self.remedy]))
