"""A frame's columns as the service gets them. They need only serve a prompt, since results join the originals."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from typing import TypeAlias, TypeGuard

import pyarrow as pa
import pyarrow.parquet as pq

Column: TypeAlias = pa.Array | pa.ChunkedArray
# The first so many rows, or an Arrow array with the position of each row.
Rows: TypeAlias = int | pa.Array
UNCONVERTIBLE = (pa.ArrowException, ValueError, TypeError, OverflowError)
# An object's address differs in each process, and would make an unchanged frame look like another.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
# Arrow has no type for one.
_TIME_IN_A_ZONE = object()


def distinct_names(labels: Iterable[object]) -> list[str]:
    """A label that repeats is numbered each time, so that a prompt cannot get one of its columns by chance."""
    names = list(map(_name, labels))
    counts = Counter(names)
    taken = set(names)
    for position, name in enumerate(names):
        number = 0
        while counts[name] > 1 and names[position] in taken:
            number += 1
            names[position] = f"{name} ({number})"
        taken.add(names[position])
    return names


def _name(label: object) -> str:
    if isinstance(label, tuple):
        return ".".join(filter(None, map(_name, label)))
    return _encodable(str(label))


def sendable(column: Column) -> Column:
    """An Arrow column with a type that Parquet holds."""
    column = decoded(column)
    try:
        pq.write_table(pa.table({"column": column.slice(0, 1)}), pa.MockOutputStream())
    except UNCONVERTIBLE:
        return as_text(column.to_pylist())
    return column


def decoded(column: Column) -> Column:
    """Replace categories by their values, since Polars numbers categories differently in each process."""
    if not pa.types.is_dictionary(column.type):
        return column
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    kind = column.type.value_type
    if pa.types.is_string_view(kind):  # Arrow takes no rows from views.
        kind = pa.large_string()
    return pa.chunked_array([chunk.dictionary.cast(kind).take(chunk.indices) for chunk in chunks], kind)


def rows_of(table: pa.Table, rows: Rows) -> pa.Table:
    if isinstance(rows, int):
        return table.slice(0, rows)
    return pa.Table.from_arrays([_taken(column, rows) for column in table.columns], schema=table.schema)


def _taken(column: pa.ChunkedArray, rows: pa.Array) -> Column:
    try:
        return column.take(rows)
    except pa.ArrowNotImplementedError:  # Arrow takes no rows from views of text, which Polars makes.
        whole = column.combine_chunks()
        return pa.concat_arrays([whole.slice(row, 1) for row in rows.to_pylist()])


def of_objects(cells: Sequence[object]) -> pa.Array:
    """Python values, with None for what is missing. They keep a type only where it changes none of them."""
    with suppress(RecursionError):  # A cell may hold itself.
        clocks = set(_clocks(cells))
        if len(clocks) > 1 or _TIME_IN_A_ZONE in clocks:
            cells = list(map(_with_times_as_text, cells))
    kinds = {type(cell) for cell in cells if cell is not None}
    # A set's order differs in each process.
    if kinds.isdisjoint((set, frozenset)):
        with suppress(*UNCONVERTIBLE):
            column = pa.array(cells, from_pandas=True)
            # Among other scalars, 1 would become 1.0, or a moment in 1970.
            if len(kinds) <= 1 or pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
                return column
    return as_text(cells)


def _clocks(cells: Iterable[object]) -> Iterator[object]:
    """The kind and the zone of each date and time, at any depth. Arrow would move them all to the first one's."""
    for cell in cells:
        if isinstance(cell, datetime):
            yield str(cell.tzinfo)
        elif isinstance(cell, date):
            yield date
        elif isinstance(cell, time) and cell.tzinfo:
            yield _TIME_IN_A_ZONE
        elif _is_nested(cell):
            yield from _clocks(cell.values() if isinstance(cell, dict) else cell)


def _is_array(cell: object) -> bool:
    """NumPy's, whose scalars have the same methods."""
    return hasattr(cell, "tolist") and bool(getattr(cell, "ndim", 0))


def _is_nested(cell: object) -> TypeGuard[Iterable[object]]:
    is_array_of_objects = _is_array(cell) and str(getattr(cell, "dtype", None)) == "object"
    return is_array_of_objects or isinstance(cell, dict | list | tuple)


def _with_times_as_text(cell: object) -> object:
    if isinstance(cell, dict):
        return {key: _with_times_as_text(value) for key, value in cell.items()}
    if _is_nested(cell):
        return list(map(_with_times_as_text, cell))
    return cell.isoformat() if isinstance(cell, date | time) else cell


def as_text(cells: Iterable[object]) -> pa.Array:
    return pa.array([None if cell is None else _encodable(_text(cell)) for cell in cells], pa.large_string())


def _text(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, dict | list | tuple | set | frozenset | bool) or _is_array(cell):
        with suppress(TypeError, ValueError, RecursionError):
            return json.dumps(cell, default=_jsonable, ensure_ascii=False, separators=(",", ":"))
    return _ADDRESS.sub("", str(cell))


def _jsonable(value: object) -> object:
    if isinstance(value, set | frozenset):
        return sorted(value, key=_text)
    if hasattr(value, "tolist"):
        return value.tolist()
    return _text(value)


def _encodable(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()


def are_equal(ours: pa.ChunkedArray, theirs: pa.ChunkedArray) -> bool:
    """Whether a result's column has our values. Parquet changes some types, and a CSV has none."""
    ours, theirs = _plain(ours), _plain(theirs)
    try:
        theirs = theirs.cast(ours.type)
        # NaN equals nothing, but is written the same.
        return bool(ours.equals(theirs)) or repr(ours.to_pylist()) == repr(theirs.to_pylist())
    except UNCONVERTIBLE:
        return False


def _plain(column: Column) -> Column:
    column = decoded(column)
    if isinstance(column.type, pa.BaseExtensionType):
        return pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type)
    return column
