"""How a result table holds a kind of row's `output`. The default is text."""

from collections.abc import Sequence
from typing import Any, Literal

import pyarrow as pa

ResultFormat = Literal["jsonl", "csv", "parquet", "xlsx"]


class Column:
    default_format: ResultFormat = "jsonl"

    def cell(self, output: Any) -> Any:
        """The value to store for an output. `cell` and `width` may raise OddReply."""
        return output

    def width(self, cell: Any) -> int | None:
        """The length of a vector, for a type that depends on it."""
        return None

    def type(self, width: int | None) -> pa.DataType:
        return pa.string()

    def as_json(self, cell: Any) -> Any:
        return cell

    def as_array(self, cells: Sequence[Any], type: pa.DataType) -> pa.Array:
        return pa.array(cells, type)
