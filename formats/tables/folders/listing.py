"""Picks a folder's files by a pattern, and lists them for a person."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from itertools import islice

from headrace.base.errors import BadInput
from headrace.formats.source import Source, hidden_step

_LISTED = 20


def fits(path: str, pattern: str | None) -> bool:
    return not pattern or fnmatchcase(path, pattern) or fnmatchcase(path, f"*/{pattern}")


def skipped_files(sources: Iterable[Source], chosen: Iterable[Source], pattern: str | None, what: str) -> list[str]:
    """The files that were not chosen, with a hidden folder named once. Raises if no file is `what` was wanted."""
    names = {source.name for source in chosen}
    skipped = listed(dict.fromkeys(hidden_step(each.name) or each.name for each in sources if each.name not in names))
    if not names:
        which = f"fits `files` ({pattern!r:.100})" if pattern else f"is {what}"
        raise BadInput(f"No file of the folder {which}. It has: {', '.join(skipped)}.", code="empty_file")
    return skipped


def listed(names: Collection[str]) -> list[str]:
    more = [f"and {len(names) - _LISTED:,} more"] if len(names) > _LISTED else []
    return [*islice(names, _LISTED), *more]
