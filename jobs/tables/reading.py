"""Recognises a table by its content, and reads several files as one."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from headrace.base.errors import BadInput
from headrace.base.settings import Settings
from headrace.jobs.folder import Source
from headrace.jobs.tables.delimited import read_delimited
from headrace.jobs.tables.json_rows import looks_like_json, read_json
from headrace.jobs.tables.parquet import read_parquet
from headrace.jobs.tables.spec import ReadOptions
from headrace.jobs.tables.table import Table
from headrace.jobs.text import Text, expansion_limit


def read_table(sources: Sequence[Source], names: Sequence[str], options: ReadOptions, settings: Settings) -> Table:
    """`names` are the columns that the job uses, which help to find the header."""

    def read(source: Source) -> Table:
        table = _read_one(source, names, options, settings)
        return _with_partitions(table, source.name) if table.detected["format"] == "parquet" else table

    if len(sources) == 1:
        return read(sources[0])
    with _naming(sources[0]):
        first = read(sources[0])
    # Any file may hold nulls, though the first does not.
    schema = pa.schema([field.with_nullable(True) for field in first.schema], first.schema.metadata)

    def batches() -> Iterator[Any]:
        for source in sources:
            with _naming(source):
                table = first if source is sources[0] else read(source)
                if sorted(table.schema.names) != sorted(schema.names) or table.is_json != first.is_json:
                    raise BadInput(f"Its columns, {table.schema.names}, differ from the first file's.")
                for batch in table.batches:
                    first.warnings.update(table.warnings)
                    yield _conformed(batch, schema)

    first.detected["files"] = len(sources)
    return replace(first, schema=schema, batches=batches())


@contextmanager
def _naming(source: Source) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{source.name}: {error.message}", code=error.code, line=error.line) from None


def _conformed(batch: Any, schema: Any) -> Any:
    if batch.schema.names != schema.names:
        batch = batch.select(schema.names)
    for column, field in zip(batch.columns, schema, strict=True):
        alike = {column.type, field.type} == {pa.string(), pa.large_string()} or pa.types.is_null(column.type)
        if column.type != field.type and not alike:
            raise BadInput(f"Its column {field.name!r} is {column.type}, but {field.type} in the first file.")
    return batch.cast(schema)


def _with_partitions(table: Table, path: str) -> Table:
    """Spark and Hive move a column out of the files, into folders named `column=value`."""
    pairs = [folder.partition("=") for folder in path.split("/")[:-1]]
    found = {name: unquote(value) for name, equals, value in pairs if equals and name not in table.schema.names}
    if not found:
        return table
    schema = pa.schema([*table.schema, *((name, pa.string()) for name in found)])
    batches = (
        pa.record_batch([*batch.columns, *(pa.repeat(value, len(batch)) for value in found.values())], schema=schema)
        for batch in table.batches
    )
    return replace(table, schema=schema, batches=batches)


def _read_one(source: Source, names: Sequence[str], options: ReadOptions, settings: Settings) -> Table:
    file = source.open()
    magic = file.read(8)
    file.seek(0, io.SEEK_SET)
    limit = expansion_limit(source.size, settings)
    if magic[:4] == b"PAR1" and not (magic[4:].isascii() and magic[4:].decode().isprintable()):
        return read_parquet(file, limit, settings)
    if magic[:4] == b"PK\x03\x04":
        from headrace.jobs.tables.xlsx import read_xlsx

        return read_xlsx(file, names, options, limit, settings)
    if magic[:4] == b"\xd0\xcf\x11\xe0":
        raise BadInput("The file is an old .xls workbook, or has a password. Save it as .xlsx or CSV.")
    text = Text(file, settings, options.encoding)
    if text.head[:4] in (b"%PDF", b"\x89PNG", b"\xfd7zX", b"BZh9") or text.head[257:262] == b"ustar":
        raise BadInput("The file is not a table: CSV, TSV, JSONL, JSON, Parquet and xlsx are read.")
    is_json = options.format == "json" if options.format else looks_like_json(text.head)
    table = read_json(text) if is_json else read_delimited(text, names, options)
    table.detected |= {"compression": text.compression, "encoding": text.encoding}

    def batches() -> Iterator[Any]:
        for batch in table.batches:
            # The first byte that tells the encoding may come late.
            table.detected["encoding"] = text.encoding
            table.warnings.update(text.warnings("set `read.encoding`"))
            yield batch

    return replace(table, batches=batches())
