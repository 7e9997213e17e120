"""A file to be read, wherever it is stored."""

import io
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, NamedTuple

from headrace.base.errors import BadInput, is_disk_full

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_FILES = 100_000
MAX_PAGES = 10_000
_HIDDEN = re.compile(r"(?:^|/)(?:\.|_(?![^/]*=[^/]*/))[^/]*/?")
_READ_THOUGH_HIDDEN = re.compile(r"(^|/)_(?=delta_log/|sidecars/|[^/]*\.[^/]*$)")


def hidden_step(path: str) -> str | None:
    """The path up to its first hidden component, such as `_SUCCESS` or `.git/`, or None if none is hidden."""
    if path.endswith(".crc"):
        return "*.crc"  # Spark writes a checksum beside every part.
    found = _HIDDEN.search(path)
    return path[: found.end()] if found else None


def unread_step(path: str) -> str | None:
    """Like `hidden_step`, for what no reader opens. A photo's name may begin with `_`, and Delta's log is read."""
    step = hidden_step(_READ_THOUGH_HIDDEN.sub(r"\1x", path))
    return step and hidden_step(path)


class Source(NamedTuple):
    """`name` is a file's name, or its path in a folder. `about` has a hub file's `commit`, `config` and `split`.

    An object in a user's bucket has an `address`, and may be opened on any thread.
    """

    name: str
    size: int
    open: Callable[[], IO[bytes]]
    about: Mapping[str, str] = {}
    address: str | None = None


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


@contextmanager
def reporting_damage(kind: str, errors: tuple[type[Exception], ...]) -> Iterator[None]:
    """Blames the file for the `errors` that a library raises while reading it. `kind` names the format."""
    try:
        yield
    except errors as error:
        if is_disk_full(error):
            raise
        raise BadInput(f"The {kind} file is damaged or cut short: {error}") from None
