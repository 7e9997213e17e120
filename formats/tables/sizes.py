"""Bounds Arrow batches by what their cells hold. A dictionary can make that far more than the batch itself does."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import pyarrow as pa

from headrace.base.errors import BadInput
from headrace.base.settings import MIB, Settings
from headrace.formats.tables.table import BATCH_BYTES
from headrace.formats.text import too_long

# A dictionary up to this size is kept whole, with its order and its unused values.
_KEPT_DICTIONARY_BYTES = MIB

T = TypeVar("T")


def leaf_types(kind: Any) -> list[Any]:
    """The types that a nested one is made of, in the order that Parquet stores them."""
    if isinstance(kind, pa.BaseExtensionType):
        return leaf_types(kind.storage_type)
    if not kind.num_fields:
        return [kind]
    return [leaf for n in range(kind.num_fields) for leaf in leaf_types(kind.field(n).type)]


def _is_view(kind: Any) -> bool:
    return bool(pa.types.is_string_view(kind) or pa.types.is_binary_view(kind))


def _shares_values(kind: Any) -> bool:
    return pa.types.is_dictionary(kind) or _is_view(kind)


def decoded_size(batch: Any) -> int:
    """A batch's bytes, once every cell has its own copy of its value."""
    return sum(map(_decoded_size, batch.columns))


def _decoded_size(array: Any) -> int:
    if any(map(_shares_values, leaf_types(array.type))):
        return _size_when_copied(array)
    return int(array.nbytes)


def _size_when_copied(array: Any) -> int:
    import pyarrow.compute as pc  # Large, and most tables never need it.

    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _decoded_size(array.storage)
    if pa.types.is_dictionary(kind):
        lengths = pc.binary_length(array.dictionary).take(array.indices)
        return int(array.indices.nbytes + pc.sum(lengths, min_count=0).as_py())
    if _is_view(kind):
        # A view is four numbers, and the first is its length. A cast would make the copies that this is to count.
        numbers = pa.Array.from_buffers(
            pa.uint32(), 4 * len(array), [None, array.buffers()[1]], offset=4 * array.offset
        )
        return int(8 * len(array) + pc.sum(numbers[::4].filter(array.is_valid()), min_count=0).as_py())
    if pa.types.is_struct(kind):
        return sum(map(_decoded_size, array.flatten()))
    return _decoded_size(pc.list_flatten(array))


def bounded(batches: Iterable[Any], settings: Settings) -> Iterator[Any]:
    """The same rows in batches of bounded size, as far as the limits on a row and on a file allow."""
    most = min(2 * BATCH_BYTES, settings.max_line_bytes)
    rows = total = 0
    for batch in batches:
        for piece, size in _halved(batch, most):
            rows += len(piece)
            total += size
            if size > settings.max_line_bytes:
                raise too_long(f"Row {rows}", settings.max_line_bytes)
            check_total(total, settings)
            yield pa.record_batch([_compact(column) for column in piece.columns], schema=piece.schema)


def counted(items: Iterable[T], size_of: Callable[[T], int], settings: Settings) -> Iterator[T]:
    """The same items, as far as the limit on a file allows."""
    total = 0
    for item in items:
        total += size_of(item)
        check_total(total, settings)
        yield item


def check_total(size: int, settings: Settings) -> None:
    """For a format that stores a repeated value once. That is ordinary, so `max_expansion` does not count it."""
    if size > settings.max_file_bytes:
        message = f"The table's rows hold more than {settings.max_file_bytes:,} bytes, the limit (max_file_bytes)."
        raise BadInput(f"{message} Send it in pieces.", code="too_large")


def _halved(batch: Any, most: int) -> Iterator[tuple[Any, int]]:
    """Pieces with their sizes. Only a single row is larger than `most`."""
    size = decoded_size(batch)
    if size <= most or len(batch) == 1:
        yield batch, size
        return
    half = len(batch) // 2
    yield from _halved(batch.slice(0, half), most)
    yield from _halved(batch.slice(half), most)


def _compact(column: Any) -> Any:
    """A slice without the values that only other rows use, which would be stored again with every slice."""
    kind = column.type
    if _is_view(kind):
        return column.cast(pa.large_binary()).cast(kind)
    if pa.types.is_dictionary(kind) and column.dictionary.nbytes > _KEPT_DICTIONARY_BYTES:
        return column.dictionary_decode().cast(kind)
    return column
