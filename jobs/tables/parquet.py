"""Parquet. Columns keep their types."""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa

from headrace.base.errors import BadInput
from headrace.jobs.tables.table import BATCH_BYTES, BATCH_ROWS, Table
from headrace.jobs.text import expands_too_far


def read_parquet(source: IO[bytes], limit: int) -> Table:
    import pyarrow.parquet as pq  # Large, and a worker never needs it.

    try:
        # With a buffer size, a column is read in pieces, and not a whole row group at once.
        file = pq.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise _damaged(error) from None
    size = sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups))
    if size > limit:
        raise expands_too_far(limit)
    rows = file.metadata.num_rows
    batch_rows = max(1, min(BATCH_ROWS, BATCH_BYTES * rows // max(size, 1)))
    # A writer's own metadata describes the columns that it wrote, and the result has more.
    schema = file.schema_arrow.remove_metadata()
    return Table(schema, _batches(file, batch_rows, limit), {"format": "parquet"}, rows)


def _batches(file: Any, batch_rows: int, limit: int) -> Iterator[Any]:
    size = 0
    try:
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(batch_rows, [group], use_threads=False):
                size += batch.nbytes
                if size > limit:
                    raise expands_too_far(limit)
                batch.validate(full=True)
                yield batch.replace_schema_metadata()
    except (pa.ArrowException, OSError) as error:
        raise _damaged(error) from None


def _damaged(error: Exception) -> BadInput:
    return BadInput(f"The Parquet file is damaged or cut short: {error}")
