"""A table's rows as Python values, and some of a batch's rows."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from headrace.formats import jsontext
from headrace.formats.frames import grouped
from headrace.formats.tables import cells, sizes
from headrace.formats.tables.class_labels import class_labels, named
from headrace.formats.tables.table import BATCH_BYTES, FAULTS, Table


class RowReader:
    """Each row has at least the columns that `names` use. A class label has its name in place of its number."""

    def __init__(self, table: Table, names: Iterable[str]) -> None:
        self._table = table
        self._is_json = table.is_json
        self._positions = {} if self._is_json else table.positions(names)
        if FAULTS.name in table.hidden_columns:
            self._positions[FAULTS.name] = table.schema.get_field_index(FAULTS.name)
        self._labels = class_labels(table.schema)

    def rows(self, batch: pa.RecordBatch) -> Iterator[dict[str, object]]:
        if self._is_json:
            texts = batch.column(0).to_pylist()[::-1]
            while texts:
                yield jsontext.parse(texts.pop())  # Popping frees a long row's text once it is parsed.
            return
        columns = {name: self._values(batch, position) for name, position in self._positions.items()}
        yield from [{name: values[n] for name, values in columns.items()} for n in range(len(batch))]

    def _values(self, batch: pa.RecordBatch, position: int) -> list[object]:
        field = self._table.schema.field(position)
        values = cells.values_of(batch.column(position), field, cells.text_or_binary)
        labels = self._labels.get(field.name)
        return [named(value, labels) for value in values] if labels else values


def taken(batch: pa.RecordBatch, rows: Sequence[int]) -> pa.RecordBatch:
    """The rows at these rising positions, in buffers that hold no others."""
    if len(rows) == len(batch):
        return batch
    try:
        some = batch.take(pa.array(rows, pa.int64()))
    except pa.ArrowNotImplementedError:  # Arrow takes no rows from views of text, which Polars makes.
        some = pa.concat_batches([batch.slice(row, 1) for row in rows])
    return sizes.compacted(some)


def merged(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """A sparse choice of rows leaves a row or two of each batch, and every batch has a cost in each later stage."""
    if any(pa.types.is_dictionary(leaf) for kind in schema.types for leaf in sizes.leaf_types(kind)):
        return iter(batches)  # Several dictionaries together might overflow their index type.
    return map(pa.concat_batches, grouped(batches, sizes.weight, BATCH_BYTES))
