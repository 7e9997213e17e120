"""Writes a result table as Parquet."""

import io
from collections.abc import Iterator

import pyarrow as pa

from headrace.formats.frames import grouped
from headrace.formats.overlap import overlapped
from headrace.formats.tables import cells, sizes
from headrace.formats.tables.results import Encoded, ResultChunk, ResultTable

_ROW_GROUP_BYTES = 16 * 2**20


def _schema(table: ResultTable) -> pa.Schema:
    inputs = list(table.input_schema)
    if table.json_kinds is not None:
        kinds = zip(table.names, table.json_kinds.values(), strict=False)
        inputs = [pa.field(name, _arrow_type(kind)) for name, kind in kinds]
    return pa.schema([*inputs, *table.added_schema], table.input_schema.metadata)


def encode_parquet(table: ResultTable, chunk: ResultChunk) -> Encoded:
    arrays = _input_arrays(table, chunk) + table.added_arrays(chunk)
    return Encoded(batch=pa.record_batch(arrays, schema=_schema(table)))


def write_parquet(table: ResultTable, chunks: Iterator[Encoded]) -> Iterator[bytes]:
    import pyarrow.parquet as pq  # The module is large, and a worker never needs it.

    schema, batches = _schema(table), (chunk.batch for chunk in chunks)
    pending = io.BytesIO()
    # Listing the columns turns dictionaries off for nested values, such as a vector's floats, where they cost time.
    with pq.ParquetWriter(pending, schema, compression="zstd", use_dictionary=schema.names) as writer:

        def encoded(row_group: list[pa.RecordBatch]) -> bytes:
            writer.write_table(pa.Table.from_batches(row_group))
            data = pending.getvalue()
            pending.seek(0)  # pyarrow keeps its own count of the offset in the file.
            pending.truncate()
            return data

        yield from overlapped(encoded, grouped(batches, _size, _ROW_GROUP_BYTES))
    yield pending.getvalue()


def _size(batch: pa.RecordBatch) -> int:
    return int(max(batch.nbytes, sizes.decoded_size(batch)))


def _arrow_type(kind: str) -> str:
    return "string" if kind == "json" else kind


def _input_arrays(table: ResultTable, chunk: ResultChunk) -> list[pa.Array]:
    if table.json_kinds is None:
        return list(chunk.batch.columns)
    arrays = []
    for values, kind in zip(table.input_values(chunk), table.json_kinds.values(), strict=True):
        if kind == "json":
            values = [None if value is None else cells.as_json(value).decode() for value in values]
        elif kind == "string":
            values = [value and cells.encodable(value) for value in values]
        arrays.append(pa.array(values, _arrow_type(kind)))
    return arrays
