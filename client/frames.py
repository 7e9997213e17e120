"""The kinds of frame. A result is built on the caller's own columns, so no index or type has to survive a trip."""

import sys
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from headrace.client.errors import BadRequest, Misconfigured

try:
    import pyarrow as pa
except ModuleNotFoundError:
    raise Misconfigured(
        "Frames need pyarrow, and so do `run` and `results`, which return one. Run `pip install pyarrow`. "
        "Without it, give `create_job` a Path, and then call `wait` and `download`."
    ) from None

from headrace.client import columns
from headrace.client.columns import Column, Rows
from headrace.client.fields import NativeFrame

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

FRAMES = "a pandas or Polars frame, a pyarrow Table or RecordBatch"


class Frame(ABC):
    """`names` are what the service calls the frame's columns, in their order."""

    names: list[str]

    def __init__(self, native: "pa.Table | pd.DataFrame | pl.DataFrame") -> None:
        self._native = native

    def __len__(self) -> int:
        return len(self._native)

    @abstractmethod
    def as_table(self) -> pa.Table:
        """What the service gets."""

    @abstractmethod
    def joined(self, rows: Rows, added: dict[str, Column]) -> NativeFrame:
        """A new frame of these rows. Each Arrow column takes the place of the one with its name, or goes last."""

    @abstractmethod
    def of_table(self, table: pa.Table, added: list[str]) -> NativeFrame:
        """A whole result, as this kind of frame. `added` names the columns that jobs made."""


class ArrowFrame(Frame):
    def __init__(self, native: pa.Table | pa.RecordBatch) -> None:
        self._is_batch = isinstance(native, pa.RecordBatch)
        super().__init__(pa.Table.from_batches([native]) if self._is_batch else native)
        self.names = columns.distinct_names(native.schema.names)

    def as_table(self) -> pa.Table:
        # Metadata may name class labels, but pandas' metadata would make the service add a column for the index.
        metadata = {key: value for key, value in (self._native.schema.metadata or {}).items() if key != b"pandas"}
        sent = [columns.sendable(column) for column in self._native.columns]
        return pa.Table.from_arrays(sent, self.names, metadata=metadata)

    def joined(self, rows: Rows, added: dict[str, Column]) -> pa.Table | pa.RecordBatch:
        table = columns.rows_of(self._native, rows)
        for name, column in added.items():
            if name in self.names:
                position = self.names.index(name)
                table = table.set_column(position, table.field(position).name, column)
            else:
                table = table.append_column(name, column)
        return self.of_table(table, [])

    def of_table(self, table: pa.Table, added: list[str]) -> pa.Table | pa.RecordBatch:
        if not self._is_batch:
            return table
        return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)


class PolarsFrame(Frame):
    def __init__(self, native: "pl.DataFrame | pl.LazyFrame") -> None:
        self._polars = sys.modules["polars"]
        self._is_lazy = isinstance(native, self._polars.LazyFrame)
        # Collected once, since a query may give its rows in another order each time.
        super().__init__(native.collect() if self._is_lazy else native)
        self.names = self._native.columns

    def as_table(self) -> pa.Table:
        return pa.Table.from_arrays([columns.sendable(self._as_arrow(series)) for series in self._native], self.names)

    def _as_arrow(self, series: "pl.Series") -> Column:
        if series.dtype == self._polars.Object:  # Arrow would get the objects' addresses.
            return columns.of_objects(series.to_list())
        try:
            return series.to_arrow()
        except columns.UNCONVERTIBLE:
            return columns.as_text(series.to_list())

    def joined(self, rows: Rows, added: dict[str, Column]) -> "pl.DataFrame | pl.LazyFrame":
        frame = self._native.head(rows) if isinstance(rows, int) else self._native[self._polars.from_arrow(rows)]
        series = [self._polars.Series(name, column) for name, column in added.items()]
        return self._as_given(frame.with_columns(series))

    def of_table(self, table: pa.Table, added: list[str]) -> "pl.DataFrame | pl.LazyFrame":
        return self._as_given(self._polars.from_arrow(table))

    def _as_given(self, frame: "pl.DataFrame") -> "pl.DataFrame | pl.LazyFrame":
        return frame.lazy() if self._is_lazy else frame


class PandasFrame(Frame):
    def __init__(self, native: "pd.DataFrame") -> None:
        super().__init__(native)
        self._pandas = sys.modules["pandas"]
        self.names = columns.distinct_names(native.columns)

    def as_table(self) -> pa.Table:
        sent = {name: self._native.iloc[:, position] for position, name in enumerate(self.names)}
        index = self._native.index
        levels = [level for level, label in enumerate(index.names) if label is not None]
        for level, name in zip(levels, columns.distinct_names(index.names[level] for level in levels), strict=True):
            # After set_index(drop=False), a column has the name too.
            sent.setdefault(name, self._pandas.Series(index.get_level_values(level)))
        return pa.table({name: columns.sendable(_as_arrow(series)) for name, series in sent.items()})

    def joined(self, rows: Rows, added: dict[str, Column]) -> "pd.DataFrame":
        frame = self._native.iloc[:rows].copy() if isinstance(rows, int) else self._native.take(rows.to_numpy())
        for name, column in added.items():
            values = self._as_series(column)
            if name in self.names:
                position = self.names.index(name)
                if _holds_text(column) and frame.dtypes.iloc[position].name in ("object", "string"):
                    values = values.astype(frame.dtypes.iloc[position])
                frame.isetitem(position, values.set_axis(frame.index))
            else:
                frame.insert(frame.shape[1], self._label(name), values.set_axis(frame.index), allow_duplicates=True)
        return frame

    def of_table(self, table: pa.Table, added: list[str]) -> "pd.DataFrame":
        given = PandasFrame(table.drop_columns(added).to_pandas())
        return given.joined(len(table), {name: table[name] for name in added})

    def _label(self, name: str) -> str | tuple[str, ...]:
        levels = self._native.columns.nlevels
        if isinstance(self._native.columns, self._pandas.MultiIndex):
            return (name, *[""] * (levels - 1))
        return name

    def _as_series(self, column: Column) -> "pd.Series":
        """Left to itself, Arrow makes floats of integers beside a null, also inside a list or a struct."""
        if pa.types.is_nested(column.type) and not _holds_vectors(column):
            return self._pandas.Series(column.to_pylist(), dtype=object)
        nullable = {pa.int32(): "Int32", pa.int64(): "Int64", pa.bool_(): "boolean"}
        if column.type in nullable:
            return column.to_pandas(types_mapper=lambda kind: self._pandas.api.types.pandas_dtype(nullable[kind]))
        return column.to_pandas()


def _as_arrow(series: "pd.Series") -> Column:
    if series.dtype != object:
        try:
            return pa.array(series, from_pandas=True)
        except columns.UNCONVERTIBLE:
            series = series.astype(object)
    cells = zip(series, series.isna(), strict=True)
    return columns.of_objects([None if is_missing else cell for cell, is_missing in cells])


def _holds_text(column: Column) -> bool:
    return column.type in (pa.string(), pa.large_string())


def _holds_vectors(column: Column) -> bool:
    is_list = isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and bool(column.type.value_type == pa.float32())


def frame_of(given: object) -> Frame | None:
    """A library that nobody has imported made no frame, so none is imported here."""
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(given, pandas.DataFrame):
        return PandasFrame(given)
    if polars and isinstance(given, polars.DataFrame | polars.LazyFrame):
        return PolarsFrame(given)
    if isinstance(given, pa.Table | pa.RecordBatch):
        return ArrowFrame(given)
    return None


def frame_like(like: object) -> Frame:
    """With None, an Arrow table that has no rows."""
    frame = frame_of(pa.table({}) if like is None else like)
    if frame is None:
        raise BadRequest(f"like must be {FRAMES}, and not a {type(like).__name__}.", param="like")
    return frame
