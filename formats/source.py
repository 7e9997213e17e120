"""A file to be read, wherever it is stored."""

import io
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import IO, TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_FILES = 100_000
_HIDDEN = re.compile(r"(?:^|/)(?:\.|_(?![^/]*=[^/]*/))[^/]*/?")


def hidden_step(path: str) -> str | None:
    """The path up to its first hidden component, such as `_SUCCESS` or `.git/`, or None if none is hidden."""
    if path.endswith(".crc"):
        return "*.crc"  # Spark writes a checksum beside every part.
    found = _HIDDEN.search(path)
    return path[: found.end()] if found else None


class Source(NamedTuple):
    """`name` is a file's name, or its path in a folder. `about` has a hub file's `commit`, `config` and `split`."""

    name: str
    size: int
    open: Callable[[], IO[bytes]]
    about: Mapping[str, str] = {}


class RawReader(io.RawIOBase):
    """A base for streams that `io.BufferedReader` wraps."""

    @abstractmethod
    def _read(self, size: int) -> bytes | memoryview: ...

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target = memoryview(buffer)
        data = self._read(len(target))
        target[: len(data)] = data
        return len(data)
