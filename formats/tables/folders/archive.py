"""A zip archive as a folder. The client sends a local folder as one."""

import io
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import IO

from headrace.base.errors import BadInput
from headrace.base.settings import MIB, Settings
from headrace.formats.checkpoints import checkpoint
from headrace.formats.source import MAX_FILES, RawReader, Source, reporting_damage, unread_step
from headrace.formats.text import expands_too_far

MAGIC = b"PK\x03\x04"

# A member's header ends with the lengths of the two fields that lie between it and the data.
_HEADER = struct.Struct("<26xHH")
_ENCRYPTED = 1
_UTF8_NAME = 0x800
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError, ValueError, OSError)
_reporting_damage = partial(reporting_damage, "xlsx or zip", _DAMAGE)


def members(file: IO[bytes], limit: int) -> list[Source]:
    """The archive's files, or none if `file` is no archive or is a workbook. `limit` bounds their total size."""
    is_zip = file.read(len(MAGIC)) == MAGIC
    file.seek(0)
    if not is_zip:
        return []
    with _reporting_damage():
        archive = zipfile.ZipFile(file)
    file.seek(0)
    infos = [info for info in archive.infolist() if not info.filename.endswith("/")]
    infos.sort(key=_name_of)
    names = {info.filename for info in infos}
    if is_workbook(names):
        return []
    if not names or names & {"[Content_Types].xml", "mimetype", "Index/Document.iwa"}:
        raise BadInput("The file is a document or an archive with no table. Save a spreadsheet as .xlsx or CSV.")
    if sum(not unread_step(info.filename) for info in infos) > MAX_FILES:
        raise BadInput(f"The archive has more than {MAX_FILES:,} files, the limit.")
    if sum(info.file_size for info in infos) > limit:
        raise expands_too_far(limit)
    return [Source(_name_of(info), info.file_size, partial(_open, file, archive, info)) for info in infos]


def _name_of(info: zipfile.ZipInfo) -> str:
    """macOS writes names in UTF-8 without saying so, and zipfile then takes them for cp437."""
    if not info.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


def is_workbook(names: Iterable[str]) -> bool:
    return any(name.startswith("xl/") and name.endswith(".xml") for name in names)


def with_quick_seeks(file: IO[bytes], settings: Settings) -> IO[bytes]:
    """Copy a compressed member to the scratch disk, since each backward seek would decompress it from the start."""
    if not (isinstance(file, io.BufferedReader) and isinstance(file.raw, _Compressed)):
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


class _Member(RawReader):
    def seekable(self) -> bool:
        return True


class _Compressed(_Member):
    def __init__(self, member: IO[bytes]) -> None:
        self._member = member

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with _reporting_damage():
            return self._member.seek(offset, whence)

    def _read(self, size: int) -> bytes:
        checkpoint()
        with _reporting_damage():
            return self._member.read(size)


class _Stored(_Member):
    """An uncompressed member. Before Python 3.12, zipfile seeks even in such a member by reading it."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file = file
        self._start = start
        self._size = size
        self._at = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._at, io.SEEK_END: self._size}[whence]
        self._at = max(0, origin + offset)
        return self._at

    def _read(self, size: int) -> bytes:
        self._file.seek(self._start + self._at)
        data = self._file.read(max(0, min(size, self._size - self._at)))
        self._at += len(data)
        return data
