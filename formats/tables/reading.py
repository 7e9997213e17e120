"""Recognises a table by its content."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import IO, Any

from headrace.base.errors import BadInput
from headrace.base.settings import Settings
from headrace.formats.source import Source
from headrace.formats.tables import sizes
from headrace.formats.tables.arrow import ipc
from headrace.formats.tables.arrow.parquet import read_parquet
from headrace.formats.tables.csv.reading import read_delimited
from headrace.formats.tables.folders import archive
from headrace.formats.tables.folders.reading import read_folder
from headrace.formats.tables.json.reading import looks_like_json, read_json
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.table import NOT_A_TABLE, Table
from headrace.formats.text import Text, expansion_limit

_SPARK_PART = re.compile(r"part-\d+-(.*[-.])?c\d{3}\.")
# PDF, PNG, JPEG, xz, bzip2, ORC, Avro, a pickle and tar.
_OTHER_FORMAT = re.compile(
    rb"%PDF|\x89PNG|\xff\xd8\xff|\xfd7zX|BZh\d1AY&|ORC[^ -~\t\r]|Obj\x01|\x80[\x04\x05]\x95|.{257}ustar[\0 ]", re.DOTALL
)


def read_table(
    sources: Sequence[Source],
    names: Sequence[str],
    options: ReadOptions,
    settings: Settings,
    *,
    until: float = math.inf,
    typed: bool = False,
) -> Table:
    """`names` are the columns that the job uses, which help to find the header.

    A folder is read only as far as the files that could be opened by the monotonic time `until`.
    With `typed`, a sheet has one more column, for its numbers to go back into a workbook as they were.
    """
    read = partial(_read_file, options=options, settings=settings, typed=typed)
    if len(sources) > 1 or sources[0].about or "/" in sources[0].name:
        return read_folder(sources, read, names, options, until)
    (source,) = sources
    file = source.open()
    if members := archive.members(file, expansion_limit(source.size, settings)):
        table = read_folder(members, read, names, options, until)
        # Each member may expand again, and an archive is one file.
        return replace(table, batches=sizes.counted(table.batches, attrgetter("nbytes"), settings))
    if options.files or options.split or options.config:
        raise BadInput("`files`, `split` and `config` choose among a folder's files, and this is one file.")
    return read(source._replace(open=lambda: file), names)


def _read_file(source: Source, names: Sequence[str], options: ReadOptions, settings: Settings, typed: bool) -> Table:
    file = source.open()
    magic = file.read(8)
    file.seek(0, io.SEEK_SET)
    limit = expansion_limit(source.size, settings)
    if magic[:4] == b"PAR1" and not (magic[4:].isascii() and magic[4:].decode().isprintable()):
        return read_parquet(archive.quick_to_seek(file, settings), limit, settings)
    if magic == ipc.FILE_MAGIC:
        return ipc.read_arrow(archive.quick_to_seek(file, settings), False, settings)
    if magic[:4] == archive.MAGIC:
        from headrace.formats.tables.xlsx.reading import read_xlsx

        return read_xlsx(archive.quick_to_seek(file, settings), names, options, limit, settings, typed)
    if magic[:4] == b"\xd0\xcf\x11\xe0":
        raise BadInput("The file is an old .xls workbook, or has a password. Save it as .xlsx or CSV.")
    if _OTHER_FORMAT.match(file.read(512)):
        raise BadInput(NOT_A_TABLE)
    file.seek(0, io.SEEK_SET)
    if magic[:4] == ipc.STREAM_MAGIC:
        table = ipc.read_arrow(file, True, settings)
    else:
        table = _read_text(file, source, names, options, settings)
    return replace(table, share_read=lambda: 1 if file.closed else file.tell() / max(source.size, 1))


def _read_text(
    file: IO[bytes], source: Source, names: Sequence[str], options: ReadOptions, settings: Settings
) -> Table:
    # Hadoop's framing has nothing to know it by.
    if source.name.endswith((".snappy", ".lz4", ".deflate", ".bz2", ".xz")):
        raise BadInput("Of compressed text, only gzip and zstd are read.")
    text = Text(file, settings, options.encoding, source.size)
    if _OTHER_FORMAT.match(text.head):
        raise BadInput(NOT_A_TABLE)
    is_json = options.format == "json" if options.format else looks_like_json(text.head)
    by_spark = bool(_SPARK_PART.match(source.name.rpartition("/")[2]))
    if is_json:
        table = read_json(text, names, options.orient or ("records" if by_spark else None), settings)
    else:
        table = read_delimited(text, by_spark, names, options)
    table.detected |= {"compression": text.compression, "encoding": text.encoding}

    def batches() -> Iterator[Any]:
        for batch in table.batches:
            # The first byte that tells the encoding may come late.
            table.detected["encoding"] = text.encoding
            table.warnings.update(text.warnings("set `read.encoding`"))
            yield batch

    return replace(table, batches=batches())
