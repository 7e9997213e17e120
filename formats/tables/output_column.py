"""How a result table holds a kind of row's `output`. The default is text."""

from collections.abc import Sequence
from typing import Any, Literal

import pyarrow as pa

ResultFormat = Literal["jsonl", "csv", "parquet", "xlsx"]


class Column:
    default_format: ResultFormat = "jsonl"

    def cell(self, output: Any) -> Any:
        """This and `width` may raise OddReply."""
        return output

    def width(self, cell: Any) -> int | None:
        """What the type depends on, where only an answer can tell."""
        return None

    def type(self, width: int | None) -> Any:
        return pa.string()

    def as_json(self, cell: Any) -> Any:
        return cell

    def as_array(self, cells: Sequence[Any], type: Any) -> Any:
        return pa.array(cells, type)
