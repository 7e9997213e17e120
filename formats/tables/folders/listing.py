"""Picks a folder's files by a pattern, and lists them for a person."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from itertools import islice

from headrace.formats.source import Source, hidden_step

_LISTED = 20


def fits(path: str, pattern: str | None) -> bool:
    return not pattern or fnmatchcase(path, pattern) or fnmatchcase(path, f"*/{pattern}")


def skipped_names(sources: Iterable[Source], chosen: Iterable[Source]) -> list[str]:
    """A hidden folder is named once."""
    names = {source.name for source in chosen}
    return list(dict.fromkeys(hidden_step(each.name) or each.name for each in sources if each.name not in names))


def listed(names: Collection[str]) -> list[str]:
    more = [f"and {len(names) - _LISTED:,} more"] if len(names) > _LISTED else []
    return [*islice(names, _LISTED), *more]
