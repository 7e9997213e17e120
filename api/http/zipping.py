"""Writes the files of an uploaded folder as one zip archive, as they arrive."""

import io
import zipfile
from typing import IO, TYPE_CHECKING

from headrace.base.errors import BadRequest
from headrace.formats.source import MAX_FILES
from headrace.storage.s3.streams import ObjectWriter

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# The same as the longest key in S3.
_MOST_PATH_BYTES = 1024


class _Unseekable(io.RawIOBase):
    """zipfile puts each member's size after its data if it cannot seek back."""

    def __init__(self, writer: ObjectWriter) -> None:
        self._writer = writer

    def write(self, data: "ReadableBuffer") -> int:
        return self._writer.write(bytes(data))


class ZippedFolder:
    """Members are not compressed, so that a reader can seek in them. Only their names stay in memory."""

    def __init__(self, writer: ObjectWriter) -> None:
        self._archive = zipfile.ZipFile(_Unseekable(writer), "w")
        self._member: IO[bytes] | None = None
        self.paths: set[str] = set()

    def begin(self, path: str) -> None:
        """Raises BadRequest."""
        self._check(path)
        self.paths.add(path)
        self._end_member()
        # A member's size is not known beforehand, and may pass 4 GiB.
        self._member = self._archive.open(path, "w", force_zip64=True)

    def write(self, data: bytes) -> None:
        assert self._member
        self._member.write(data)

    def close(self) -> None:
        try:
            self._end_member()
        finally:
            self._archive.close()

    def _end_member(self) -> None:
        if self._member:
            self._member.close()

    def _check(self, path: str) -> None:
        if len(self.paths) == MAX_FILES:
            raise BadRequest(f"The folder has more than {MAX_FILES:,} files, the limit.", param="file")
        if path in self.paths:
            raise BadRequest(f"The folder has two files with the path {path!r:.200}.", param="file")
        if len(path.encode()) > _MOST_PATH_BYTES:
            raise BadRequest(f"The path {path!r:.200} has over {_MOST_PATH_BYTES:,} bytes, the limit.", param="file")
        if "\0" in path or {"", ".", ".."} & set(path.split("/")):
            raise BadRequest(f"The filename {path!r:.200} is not a path inside the folder.", param="file")
