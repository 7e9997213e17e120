"""A file to be read, wherever it is stored."""

import re
from collections.abc import Callable, Mapping
from typing import IO, NamedTuple

MAX_FILES = 100_000
_HIDDEN = re.compile(r"(?:^|/)(?:\.|_(?![^/]*=[^/]*/))[^/]*/?")


def hidden_step(path: str) -> str | None:
    """A path as far as its first step that is hidden from a table, as `_SUCCESS` and `.git/` are."""
    if path.endswith(".crc"):
        return "*.crc"  # Spark writes a checksum beside every part.
    found = _HIDDEN.search(path)
    return path[: found.end()] if found else None


class Source(NamedTuple):
    """`name` is a file's name, or its path in a folder. `about` has the `commit`, `config` and `split` of a hub's."""

    name: str
    size: int
    open: Callable[[], IO[bytes]]
    about: Mapping[str, str] = {}
