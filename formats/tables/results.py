"""A table with columns added to it, as a writer takes it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from headrace.formats import jsontext
from headrace.formats.tables import cells
from headrace.formats.tables.csv.style import CsvStyle
from headrace.formats.tables.result_column import Column
from headrace.formats.tables.table import file_content


class Encoded(NamedTuple):
    """A chunk in one format's terms: lines of `text`, or for Parquet a `batch`."""

    text: bytes = b""
    batch: pa.RecordBatch | None = None


@dataclass
class ResultChunk:
    """Some input rows, and the added columns' values for each. `typed` has the numbers behind a sheet's rows.

    A chunk that is already `encoded` for its writer needs no values.
    """

    batch: pa.RecordBatch
    added: list[list[Any]]
    typed: pa.Array | None = None
    encoded: Encoded | None = None

    def with_whole_values(self) -> "ResultChunk":
        """A prompt has a sheet's number as the sheet shows it. A result must not, where that hides a part of it."""
        wholes: defaultdict[str, dict[int, str]] = defaultdict(dict)
        for row, held in enumerate(() if self.typed is None else self.typed.to_pylist()):
            for name, typed in msgspec.json.decode(held or b"{}").items():
                if len(typed) > 2:
                    wholes[name][row] = typed[2]
        batch = self.batch
        for name, by_row in wholes.items():
            at = batch.schema.get_field_index(name)
            texts = [by_row.get(row, text) for row, text in enumerate(batch.column(at).to_pylist())]
            batch = batch.set_column(at, batch.field(at), pa.array(texts, batch.field(at).type))
        return replace(self, batch=batch) if wholes else self


@dataclass
class ResultTable:
    """`json_kinds` has each key's type if the input is JSON rows, and is None for any other input."""

    input_schema: pa.Schema
    json_kinds: dict[str, str] | None
    added_schema: pa.Schema
    output: Column
    chunks: Iterator[ResultChunk]
    # The sheet's name, if the input was a workbook.
    sheet: str | None = None
    # The field of each chunk's `typed`.
    typed_field: pa.Field | None = None
    csv_style: CsvStyle = field(default_factory=CsvStyle)
    # Only the tables that `parts` yields count their rows.
    rows_read: int = 0

    @property
    def names(self) -> list[str]:
        return self._names(self.input_schema)

    @property
    def text_names(self) -> list[str]:
        """The columns in every format but Parquet."""
        return self._names(self.text_fields.values())

    @property
    def text_fields(self) -> dict[int, pa.Field]:
        """The input's fields by position, but for a folder's pictures and sounds, whose base64 would serve nobody."""
        return {at: field for at, field in enumerate(self.input_schema) if file_content(field) != b"media"}

    def _names(self, fields: Iterable[pa.Field]) -> list[str]:
        inputs = [field.name for field in fields] if self.json_kinds is None else self.json_kinds
        return [cells.encodable(name) for name in [*inputs, *self.added_schema.names]]

    def parts(self, rows: int) -> Iterator["ResultTable"]:
        """Split into tables of whole chunks, with at least `rows` rows but the last. Read each before the next."""
        for first in self.chunks:
            part = replace(self)
            part.chunks = part._up_to(rows, chain([first], self.chunks))
            yield part

    def _up_to(self, rows: int, chunks: Iterator[ResultChunk]) -> Iterator[ResultChunk]:
        for chunk in chunks:
            self.rows_read += len(chunk.batch)
            yield chunk
            if self.rows_read >= rows:
                return

    def input_values(self, chunk: ResultChunk) -> list[list[Any]]:
        """The input's columns, as JSON values."""
        if self.json_kinds is None:
            return [cells.values_of(chunk.batch.column(at), field) for at, field in self.text_fields.items()]
        rows = [jsontext.parse(text) for text in chunk.batch.column(0).to_pylist()]
        return [[row.get(name) for row in rows] for name in self.json_kinds]

    def added_values(self, chunk: ResultChunk) -> Iterator[list[Any]]:
        """The added columns of each row, as JSON values."""
        for output, *rest in chunk.added:
            yield [None if output is None else self.output.as_json(output), *rest]

    def added_arrays(self, chunk: ResultChunk) -> list[pa.Array]:
        outputs, *others = zip(*chunk.added, strict=True)
        output_type, *other_types = self.added_schema.types
        with_decimals_as_text = msgspec.to_builtins(others, builtin_types=(date, datetime))
        return [self.output.as_array(outputs, output_type), *map(pa.array, with_decimals_as_text, other_types)]
