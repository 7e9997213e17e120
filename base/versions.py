"""The version of each stored format. The database's is its latest migration."""

from typing import NamedTuple

from headrace.base.errors import Misconfigured


class Format(NamedTuple):
    name: str
    version: int

    def check(self, found: int) -> None:
        if found > self.version:
            raise Misconfigured(
                f"{self.name} has format version {found}, and this Headrace reads up to {self.version}. "
                "Upgrade Headrace."
            )


PLAN = Format("A job's plan", 1)
SEGMENT = Format("A segment of outcomes", 1)
OUTCOMES = Format("A job's list of outcomes", 1)
TABLE_COPY = Format("A job's copy of its table", 3)
HELD_ROWS = Format("A cascade's held rows", 1)
LEARNER = Format("A cascade's learner", 1)
MANIFEST = Format("A manifest", 1)
MARK = Format("The bucket's mark", 1)
STACK = Format("The data folder", 1)
