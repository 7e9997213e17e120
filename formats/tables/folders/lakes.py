"""Table formats whose log says which of a folder's files and rows are live."""

import re
from collections.abc import Sequence

from headrace.base.errors import BadInput
from headrace.formats.source import Source

DELTA = "Delta Lake"
# The first group is the table's own folder. A Delta table may keep the others' metadata too, so it comes first.
_LOGS = {
    DELTA: re.compile(r"(.*/|)_delta_log/"),
    "Hudi": re.compile(r"(.*/|)\.hoodie/"),
    "Iceberg": re.compile(r"(.*/|)metadata/[^/]*\.metadata\.json(\.gz)?$"),
}


def delta_root(sources: Sequence[Source], parts: Sequence[Source]) -> str | None:
    """The folder of the Delta table that `parts` are in, if any. Refuses parts whose log would go unread."""
    for name, log in _LOGS.items():
        for root in dict.fromkeys(found[1] for source in sources if (found := log.match(source.name))):
            inside = [part.name.startswith(root) for part in parts]
            if not any(inside):
                continue
            table = f"{root or 'The folder'} is a table of {name}"
            if name != DELTA:
                why = "Its log is not read, and its files may hold rows that were updated or deleted"
                raise BadInput(f"{table}. {why}. Export it as Parquet.", code="unread_log")
            if not all(inside):
                raise BadInput(f"{table}, among other files. Give that folder alone.", code="parts_differ")
            return root
    return None
