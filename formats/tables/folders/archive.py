"""A zip archive as a folder. The client sends a local folder as one."""

import io
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

from headrace.base.errors import BadInput
from headrace.base.settings import MIB, Settings
from headrace.formats.checkpoints import checkpoint
from headrace.formats.source import MAX_FILES, Source
from headrace.formats.text import expands_too_far

MAGIC = b"PK\x03\x04"

# A member's header ends with the lengths of the two fields that lie between it and the data.
_HEADER = struct.Struct("<26xHH")
_ENCRYPTED = 1
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError, ValueError, OSError)


def members(file: IO[bytes], limit: int) -> list[Source]:
    """None, if the file is no archive or is a workbook. `limit` is what they may expand to."""
    is_zip = file.read(len(MAGIC)) == MAGIC
    file.seek(0)
    if not is_zip:
        return []
    with _reporting_damage():
        archive = zipfile.ZipFile(file)
    file.seek(0)
    infos = sorted(
        (info for info in archive.infolist() if not info.filename.endswith("/")), key=lambda info: info.filename
    )
    names = {info.filename for info in infos}
    if is_workbook(names):
        return []
    if not names or names & {"[Content_Types].xml", "mimetype", "Index/Document.iwa"}:
        raise BadInput("The file is a document or an archive with no table. Save a spreadsheet as .xlsx or CSV.")
    if len(infos) > MAX_FILES:
        raise BadInput(f"The archive has more than {MAX_FILES:,} files, the limit.")
    if sum(info.file_size for info in infos) > limit:
        raise expands_too_far(limit)
    return [Source(info.filename, info.file_size, partial(_open, file, archive, info)) for info in infos]


def is_workbook(names: Iterable[str]) -> bool:
    return any(name.startswith("xl/") and name.endswith(".xml") for name in names)


def quick_to_seek(file: IO[bytes], settings: Settings) -> IO[bytes]:
    """A compressed member is copied to the scratch disk, since each step back in it would start it again."""
    if not isinstance(getattr(file, "raw", None), _Compressed):
        return file
    copy = tempfile.TemporaryFile(dir=settings.scratch_dir)  # noqa: SIM115
    shutil.copyfileobj(file, copy, MIB)
    copy.seek(0)
    return copy


def _open(file: IO[bytes], archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    if info.flag_bits & _ENCRYPTED:
        raise BadInput("The file has a password.")
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise BadInput("The archive is compressed in an unusual way. Use Deflate, which is the default.")
    with _reporting_damage():
        if info.compress_type == zipfile.ZIP_DEFLATED:
            return io.BufferedReader(_Compressed(archive.open(info)))
        file.seek(info.header_offset)
        start = info.header_offset + _HEADER.size + sum(_HEADER.unpack(file.read(_HEADER.size)))
    return io.BufferedReader(_Stored(file, start, info.file_size))


class _Member(io.RawIOBase):
    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


class _Compressed(_Member):
    def __init__(self, member: IO[bytes]) -> None:
        self._member = member

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with _reporting_damage():
            return self._member.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        checkpoint()
        with _reporting_damage():
            data = self._member.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class _Stored(_Member):
    """Before Python 3.12, zipfile seeks even in an uncompressed member by reading it."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file = file
        self._start = start
        self._size = size
        self._at = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + self._at)
        data = self._file.read(max(0, min(len(buffer), self._size - self._at)))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise BadInput(f"The xlsx or zip file is damaged or cut short: {error}") from None
