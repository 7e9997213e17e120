"""Keeps only a table's rows that have gold, for `gold_only`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import pyarrow as pa

from headrace.base.errors import BadInput
from headrace.formats.checkpoints import checkpoint
from headrace.formats.tables import cells
from headrace.formats.tables.columns import free_name
from headrace.formats.tables.metadata import with_index_column
from headrace.formats.tables.rows import RowReader, merged, taken
from headrace.formats.tables.table import CostlyRows, Table
from headrace.jobs.options import JobOptions
from headrace.jobs.quality.gold_cells import GoldCells

# The role, and the usual name, of the column that has each row's number in the input.
INPUT_ROW = "input_row"
# These keys of `detected` have that column's name, and the number of rows that were searched for gold.
INPUT_ROW_IN = "row_column"
SEARCHED = "gold_from"


class GoldRows:
    """`table` has the rows. `share` is their part of the input that has been read so far."""

    def __init__(self, given: Table, options: JobOptions, model_labels: Sequence[str] = ()) -> None:
        self._given = with_index_column(given)
        self._options = options
        self._cells = GoldCells(options, given, model_labels)
        self._kept = self._searched = 0
        self._skips_rows = bool(options.review) and isinstance(given.batches, CostlyRows)
        schema = self._given.schema
        if not given.is_json:
            name = given.detected[INPUT_ROW_IN] = free_name(INPUT_ROW, schema.names)
            schema = schema.append(pa.field(name, pa.int64()))
        self.table = replace(self._given, schema=schema, batches=merged(self._batches(), schema), stated_rows=None)

    @property
    def share(self) -> float:
        return self._kept / max(self._searched, 1)

    def check(self, *, has_every_row: bool) -> None:
        """Raises BadRequest, once the table has been read."""
        self._cells.check(are_input_rows=not self._skips_rows)
        if has_every_row and self._searched and not self._kept:
            named = " or ".join(repr(column[:100]) for column in self._options.gold_columns)
            raise BadInput(f"No row has gold in {named}, so gold_only leaves nothing to run.", param="gold_only")

    def _batches(self) -> Iterator[pa.RecordBatch]:
        reader = RowReader(self._given, self._options.gold_columns)
        for batch, numbers in self._candidates():
            checkpoint()
            places = [place for place, row in enumerate(reader.rows(batch)) if self._keeps(row)]
            self._kept += len(places)
            if places:
                yield self._numbered(taken(batch, places), [numbers[place] for place in places])

    def _candidates(self) -> Iterator[tuple[pa.RecordBatch, Sequence[int]]]:
        """Batches, with their rows' numbers. A review names its rows, so no other document has to be parsed."""
        batches, review = self._given.batches, self._options.review
        if review and isinstance(batches, CostlyRows):
            self._note_searched(batches.count)
            wanted = [row.number for row in review.rows if row.number <= batches.count]
            numbers = iter(wanted)
            yield from ((batch, list(islice(numbers, len(batch)))) for batch in batches.only(wanted))
            return
        for batch in batches:
            first = self._searched + 1
            self._note_searched(self._searched + len(batch))
            yield batch, range(first, self._searched + 1)

    def _note_searched(self, rows: int) -> None:
        self._searched = self._given.detected[SEARCHED] = rows

    def _keeps(self, row: dict[str, object]) -> bool:
        has_gold = self._cells.read(row) is not None
        if has_gold and self._given.is_json:
            self._name_column(row)
        return has_gold

    def _name_column(self, row: dict[str, object]) -> None:
        name = self._given.detected.setdefault(INPUT_ROW_IN, free_name(INPUT_ROW, row))
        if name in row:
            raise BadInput(f"Some rows have a field {name!r}, the name for a row's number with gold_only. Rename it.")

    def _numbered(self, batch: pa.RecordBatch, numbers: list[int]) -> pa.RecordBatch:
        if not self._given.is_json:
            return pa.record_batch([*batch.columns, pa.array(numbers, pa.int64())], schema=self.table.schema)
        name = self._given.detected[INPUT_ROW_IN]
        rows = zip(batch.column(0).to_pylist(), numbers, strict=True)
        texts = [cells.joined_objects(text.strip(), cells.as_json({name: number})) for text, number in rows]
        return pa.record_batch([texts], schema=self.table.schema)
