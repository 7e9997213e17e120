"""Recognises a table by its content."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import IO

import pyarrow as pa

from headrace.base.errors import BadInput
from headrace.base.settings import Settings
from headrace.formats.source import Source
from headrace.formats.tables import sizes
from headrace.formats.tables.arrow import ipc
from headrace.formats.tables.arrow.parquet import read_parquet
from headrace.formats.tables.csv.reading import read_delimited
from headrace.formats.tables.csv.style import CsvStyle
from headrace.formats.tables.documents.choosing import Guess
from headrace.formats.tables.documents.kinds import Kind, kind_of
from headrace.formats.tables.documents.reading import read_documents
from headrace.formats.tables.folders import archive
from headrace.formats.tables.folders.reading import read_folder
from headrace.formats.tables.json.reading import looks_like_json, read_json
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.table import NOT_A_TABLE, Table
from headrace.formats.text import Text, expansion_limit

_SPARK_PART = re.compile(r"part-\d+-(.*[-.])?c\d{3}\.")
# Printable text after the magic bytes would be a CSV header that starts with PAR1.
_PARQUET = re.compile(rb"PAR1[ -~]*[^ -~]")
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
    """`names` are the columns that the caller will use, which help to find the header.

    Of a folder, only the files that can be opened before the monotonic time `until` are read.
    With `typed`, a sheet gets a hidden column of its numbers and their formats, for a workbook result.
    """
    read = partial(_read_file, options=options, settings=settings, typed=typed)
    files, is_archive = sources, False
    if len(sources) == 1 and not (sources[0].about or "/" in sources[0].name):
        (source,) = sources
        kind = kind_of(source.name)
        # One text file is far likelier to be a table than a dataset of one row.
        if kind not in (None, Kind.TEXT, Kind.UNREAD) and not options.for_tables:
            return read_documents(sources, names, options, settings, until)
        file = source.open()
        members = archive.members(file, expansion_limit(source.size, settings))
        if not (members or options.are_documents):
            if options.files or options.split or options.config:
                raise BadInput("`files`, `split` and `config` choose among a folder's files, and this is one file.")
            return read(source._replace(open=lambda: file), names)
        files, is_archive = members or sources, True
    guess = None if options.are_documents else Guess(files, names, options, read)
    if guess is None or guess.is_documents():
        return read_documents(files, names, options, settings, until)
    table = read_folder(files, read, names, options, settings, until)
    table.warnings.update(guess.warnings())
    if not is_archive:
        return table
    # Each member may itself be compressed, and the limit on one file applies to the whole archive.
    return replace(table, batches=sizes.counted(table.batches, attrgetter("nbytes"), settings))


def _read_file(source: Source, names: Sequence[str], options: ReadOptions, settings: Settings, typed: bool) -> Table:
    file = source.open()
    magic = file.read(8)
    file.seek(0)
    limit = expansion_limit(source.size, settings)
    if _PARQUET.match(magic):
        return read_parquet(archive.with_quick_seeks(file, settings), limit, settings)
    if magic == ipc.FILE_MAGIC:
        return ipc.read_file(archive.with_quick_seeks(file, settings), settings)
    if magic[:4] == archive.MAGIC:
        from headrace.formats.tables.xlsx.reading import read_xlsx

        return read_xlsx(archive.with_quick_seeks(file, settings), names, options, limit, settings, typed)
    if magic[:4] == b"\xd0\xcf\x11\xe0":
        raise BadInput("The file is an old .xls workbook, or has a password. Save it as .xlsx or CSV.")
    if _OTHER_FORMAT.match(file.read(512)):
        raise BadInput(NOT_A_TABLE)
    file.seek(0)
    if magic[:4] == ipc.STREAM_MAGIC:
        return ipc.read_stream(file, source.size, settings)
    return _read_text(file, source, names, options, settings)


def _read_text(
    file: IO[bytes], source: Source, names: Sequence[str], options: ReadOptions, settings: Settings
) -> Table:
    # Hadoop's compressed files have no magic bytes, so only the name tells.
    if source.name.endswith((".snappy", ".lz4", ".deflate", ".bz2", ".xz")):
        raise BadInput("Of compressed text, only gzip and zstd are read.")
    text = Text(file, settings, options.encoding, source.size)
    if _OTHER_FORMAT.match(text.head):
        raise BadInput(NOT_A_TABLE)
    is_json = options.format == "json" if options.format else looks_like_json(text.head)
    by_spark = bool(_SPARK_PART.match(source.name.rpartition("/")[2]))
    if is_json:
        default_orient = "records" if by_spark else None
        table = read_json(text, names, options.orient or default_orient, settings)
    else:
        table = read_delimited(text, by_spark, names, options)
    table.detected |= {"compression": text.compression, "encoding": text.encoding}

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in table.batches:
            # The first byte that tells the encoding may come late.
            table.detected["encoding"] = text.encoding
            if not is_json:
                # Without a BOM, Excel would take the result for its own code page.
                table.detected |= CsvStyle(table.detected["separator"] or ",", not text.is_plain_utf8).as_detected()
            table.warnings.update(text.warnings("set `read.encoding`"))
            yield batch

    return replace(table, batches=batches(), share_read=text.share_taken)
