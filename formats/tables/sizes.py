"""Bounds Arrow batches by their decoded size, which a dictionary can make far larger than their stored size."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import pyarrow as pa

from headrace.base.errors import BadInput
from headrace.base.settings import MIB, Settings
from headrace.formats.tables.table import BATCH_BYTES, BATCH_ROWS
from headrace.formats.text import too_long

# A dictionary up to this size is kept whole, with its order and its unused values.
_KEPT_DICTIONARY_BYTES = MIB

T = TypeVar("T")


def leaf_types(kind: pa.DataType) -> list[pa.DataType]:
    """The types that a nested type is made of, in the order that Parquet stores them."""
    if isinstance(kind, pa.BaseExtensionType):
        return leaf_types(kind.storage_type)
    if not kind.num_fields:
        return [kind]
    return [leaf for n in range(kind.num_fields) for leaf in leaf_types(kind.field(n).type)]


def _is_view(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string_view(kind) or pa.types.is_binary_view(kind))


def decoded_size(batch: pa.RecordBatch) -> int:
    """A batch's bytes, once every cell has its own copy of its value."""
    return sum(map(_decoded_size, batch.columns))


def _decoded_size(array: pa.Array) -> int:
    kind = array.type
    if not any(pa.types.is_dictionary(leaf) or _is_view(leaf) for leaf in leaf_types(kind)):
        return int(array.nbytes)
    import pyarrow.compute as pc  # The module is large, and most tables never need it.

    if isinstance(kind, pa.BaseExtensionType):
        return _decoded_size(array.storage)
    if pa.types.is_dictionary(kind):
        lengths = pc.binary_length(array.dictionary).take(array.indices)
        return int(array.indices.nbytes + pc.sum(lengths, min_count=0).as_py())
    if _is_view(kind):
        # A view is four numbers, and the first is its length. A cast would make the very copies being counted.
        views = array.buffers()[1]
        numbers = pa.Array.from_buffers(pa.uint32(), 4 * len(array), [None, views], offset=4 * array.offset)
        lengths = numbers[::4].filter(array.is_valid())
        return int(8 * len(array) + pc.sum(lengths, min_count=0).as_py())
    if pa.types.is_struct(kind):
        return sum(map(_decoded_size, array.flatten()))
    return _decoded_size(pc.list_flatten(array))


def bounded(batches: Iterable[pa.RecordBatch], settings: Settings) -> Iterator[pa.RecordBatch]:
    """The same rows in batches of bounded size. Raises past `max_line_bytes` or `max_file_bytes`."""
    most = min(2 * BATCH_BYTES, settings.max_line_bytes)
    rows = total = 0
    for batch in batches:
        for piece, size in _halved(batch, most):
            rows += len(piece)
            total += size
            if size > settings.max_line_bytes:
                raise too_long(f"Row {rows}", settings.max_line_bytes)
            check_total(total, settings)
            yield compacted(piece)


def weight(batch: pa.RecordBatch) -> int:
    """For joining small batches. Each row counts as at least its share of a batch, which bounds the rows too."""
    return int(max(batch.get_total_buffer_size(), len(batch) * BATCH_BYTES // BATCH_ROWS))


def counted(items: Iterable[T], size_of: Callable[[T], int], settings: Settings) -> Iterator[T]:
    """The same items. Raises once their total size passes `max_file_bytes`."""
    total = 0
    for item in items:
        total += size_of(item)
        check_total(total, settings)
        yield item


def check_total(size: int, settings: Settings) -> None:
    """Limit the decoded size. Storing a repeated value once is ordinary, so `max_expansion` does not apply."""
    if size > settings.max_file_bytes:
        message = f"The table's rows hold more than {settings.max_file_bytes:,} bytes, the limit (max_file_bytes)."
        raise BadInput(f"{message} Send it in pieces.", code="too_large")


def _halved(batch: pa.RecordBatch, most: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Pieces with their sizes. Only a single row is larger than `most`."""
    size = decoded_size(batch)
    if size <= most or len(batch) == 1:
        yield batch, size
        return
    half = len(batch) // 2
    yield from _halved(batch.slice(0, half), most)
    yield from _halved(batch.slice(half), most)


def compacted(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A slice without the values that only other rows use, which would be stored again with every slice."""
    return pa.record_batch([_compact(column) for column in batch.columns], schema=batch.schema)


def _compact(column: pa.Array) -> pa.Array:
    kind = column.type
    if _is_view(kind):
        return column.cast(pa.large_binary()).cast(kind)
    if pa.types.is_dictionary(kind) and column.dictionary.nbytes > _KEPT_DICTIONARY_BYTES:
        return column.dictionary_decode().cast(kind)
    return column
