"""Parquet. Columns keep their types.

pyarrow decodes a given number of rows, whatever their size, and the file states only what its pages store. So rows are
decoded a cautious step at a time, and the steps are joined into batches.
"""

from collections.abc import Iterator
from itertools import islice
from typing import IO, TYPE_CHECKING

import pyarrow as pa

from headrace.base.settings import MIB, Settings
from headrace.formats.frames import grouped
from headrace.formats.source import reporting_damage
from headrace.formats.tables import sizes
from headrace.formats.tables.metadata import with_valid_metadata
from headrace.formats.tables.table import BATCH_BYTES, BATCH_ROWS, Table, check_width
from headrace.formats.text import expands_too_far

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

# A step's average share of the largest column. It is so small that rows a thousand times the average length still fit.
_STEP_BYTES = 32 * 2**10
# A step's size if every cell repeats its column's longest value.
_MOST_STEP_BYTES = 8 * MIB
# The assumed length of a delta-encoded value, unless the column's first rows are longer.
_UNKNOWN_VALUE_BYTES = 64 * 2**10
# Writers end a dictionary at about this size, so few of its values are longer.
_DICTIONARY_PAGE_BYTES = MIB
_PROBED_ROWS = 16
_NUMBER_BYTES = 8
_DAMAGE = (pa.ArrowException, OSError, UnicodeDecodeError)


def read_parquet(source: IO[bytes], limit: int, settings: Settings) -> Table:
    """`limit` is the most that the file's pages may expand to."""
    with reporting_damage("Parquet", _DAMAGE):
        file = _File(source)
    if file.stored_size > limit:
        raise expands_too_far(limit)
    batches = sizes.bounded(file.batches(), settings)
    return with_valid_metadata(Table(file.schema, batches, {"format": "parquet"}, file.rows))


class _File:
    def __init__(self, source: IO[bytes]) -> None:
        import pyarrow.parquet as pq  # The module is large, and a worker never needs it.

        # With a buffer size, a column is read in pieces, and not a whole row group at once.
        # Spark's timestamps have microseconds. As nanoseconds, those after 2262 would wrap around.
        self._file = pq.ParquetFile(source, buffer_size=MIB, pre_buffer=False, coerce_int96_timestamp_unit="us")
        metadata = self._file.metadata
        check_width(metadata.num_columns)
        self._as_dictionaries = pq.ParquetFile(
            source, metadata=metadata, read_dictionary=range(metadata.num_columns), buffer_size=2**16, pre_buffer=False
        )
        self._groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
        self.rows: int = metadata.num_rows
        self.stored_size = sum(group.total_byte_size for group in self._groups)
        self.schema = self._file.schema_arrow
        self._leaves = [leaf for kind in self.schema.types for leaf in sizes.leaf_types(kind)]

    def batches(self) -> Iterator[pa.RecordBatch]:
        with reporting_damage("Parquet", _DAMAGE):
            for number in range(len(self._groups)):
                for steps in grouped(self._steps(number), sizes.weight, BATCH_BYTES):
                    batch = steps[0] if len(steps) == 1 else pa.concat_batches(steps)
                    batch.validate(full=True)
                    yield batch.replace_schema_metadata()

    def _steps(self, number: int) -> Iterator[pa.RecordBatch]:
        # Reading a row first raises for damaged column metadata. Asking for that metadata would abort the process.
        steps = self._file.iter_batches(1, [number], use_threads=False)
        for first in islice(steps, 1):
            self._file.reader.set_batch_size(self._step_rows(number))
            yield first
            yield from steps

    def _step_rows(self, number: int) -> int:
        """How many rows of this group to decode at once."""
        group = self._groups[number]
        step_bytes = _STEP_BYTES
        heaviest = repeated = total = 1
        for column, leaf in enumerate(self._leaves):
            chunk = group.column(column)
            stored = chunk.total_uncompressed_size
            width = leaf.byte_width if pa.types.is_fixed_size_binary(leaf) else _NUMBER_BYTES
            size = max(stored, chunk.num_values * width)
            heaviest = max(heaviest, size)
            total += size
            if pa.types.is_dictionary(leaf):
                # The column stays a dictionary, which is copied at every step, so steps must be few.
                step_bytes = max(step_bytes, stored)
            elif chunk.physical_type == "BYTE_ARRAY":
                repeated += chunk.num_values * self._longest_repeat(number, column)
        by_average = step_bytes * group.num_rows // heaviest
        by_worst = _MOST_STEP_BYTES * group.num_rows // (total + repeated)
        return int(max(1, min(BATCH_ROWS, by_average, by_worst)))

    def _longest_repeat(self, number: int, column: int) -> int:
        """The longest text that a column may store once, and give to many rows."""
        chunk = self._groups[number].column(column)
        if "DELTA_BYTE_ARRAY" in chunk.encodings:
            # Each value may begin with the one before it.
            longest = max((cell.nbytes for cell in _first_cells(self._file, number, column)), default=0)
            return int(max(longest, min(chunk.total_uncompressed_size, _UNKNOWN_VALUE_BYTES)))
        if not any(encoding.endswith("DICTIONARY") for encoding in chunk.encodings):
            return 0
        # A dictionary comes with its first value, and a column of lists may begin with empty ones.
        lengths = map(_longest_entry, _first_cells(self._as_dictionaries, number, column))
        unseen = min(chunk.total_uncompressed_size, _DICTIONARY_PAGE_BYTES)
        return int(next((length for length in lengths if length is not None), unseen))


def _first_cells(file: "ParquetFile", group: int, column: int) -> Iterator[pa.Array]:
    # The public `iter_batches` picks columns by name, and names may repeat.
    rows = file.reader.iter_batches(1, [group], [column], use_threads=False)
    return (row.column(0) for row in islice(rows, _PROBED_ROWS))


def _longest_entry(array: pa.Array) -> int | None:
    """The length of the longest value in a column's innermost dictionary, or None if there is no such value."""
    import pyarrow.compute as pc

    while array.type.num_fields:
        array = array.field(0) if pa.types.is_struct(array.type) else array.values
    if not pa.types.is_dictionary(array.type):
        return None
    longest: int | None = pc.max(pc.binary_length(array.dictionary)).as_py()
    return longest
