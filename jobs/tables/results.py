"""Joins a table with its results, a bounded chunk at a time."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa

from headrace.jobs import jsontext, replies
from headrace.jobs.records import Result
from headrace.jobs.tables import cells
from headrace.jobs.tables.answers import Answers
from headrace.jobs.tables.table import BATCH_BYTES, Table

_BATCH_JOB_ROWS = 256


@dataclass
class Chunk:
    """Some input rows, and the added columns' values for each."""

    batch: Any
    added: list[list[Any]]


@dataclass
class ResultTable:
    """`json_kinds` has the columns of an input that is JSON rows, and is None for any other."""

    input_schema: Any
    json_kinds: dict[str, str] | None
    added_schema: Any
    has_vectors: bool
    chunks: Iterator[Chunk]

    @property
    def names(self) -> list[str]:
        inputs = self.input_schema.names if self.json_kinds is None else self.json_kinds
        return [cells.encodable(name) for name in [*inputs, *self.added_schema.names]]

    def input_values(self, chunk: Chunk) -> list[list[Any]]:
        """The input's columns, as JSON values."""
        if self.json_kinds is None:
            return [cells.values_of(column) for column in chunk.batch.columns]
        rows = [jsontext.parse(text) for text in chunk.batch.column(0).to_pylist()]
        return [[row.get(name) for row in rows] for name in self.json_kinds]

    def added_values(self, chunk: Chunk) -> Iterator[list[Any]]:
        """The added columns of each row, as JSON values."""
        for values in chunk.added:
            if self.has_vectors and values[0] is not None:
                # Nine digits name any float32 exactly.
                numbers = struct.unpack(f"<{len(values[0]) // 4}f", values[0])
                values = [[float(f"{number:.9g}") for number in numbers], *values[1:]]
            yield values


def of_table(table: Table, columns: dict[str, str], answers: Answers, results: Iterator[Result]) -> ResultTable:
    def chunks() -> Iterator[Chunk]:
        for batch in table.batches:
            added: list[list[Any]] = []
            size = 0
            for end in range(1, len(batch) + 1):
                result = next(results)
                added.append(answers.values(result))
                size += len(result.reply.body)
                if size >= BATCH_BYTES or end == len(batch):
                    yield Chunk(batch.slice(end - len(added), len(added)), added)
                    added, size = [], 0

    return ResultTable(table.schema, columns if table.is_json else None, answers.schema, answers.has_vectors, chunks())


def of_batch(results: Iterator[Result]) -> ResultTable:
    """An OpenAI batch as a table. Several samples, or a vector, are JSON text in one cell."""
    ids = pa.schema({"custom_id": pa.string()})

    def text(value: Any) -> str | None:
        return None if value is None else cells.encodable(cells.as_text(value))

    def chunks() -> Iterator[Chunk]:
        while some := list(islice(results, _BATCH_JOB_ROWS)):
            batch = pa.record_batch([[text(jsontext.parse(result.id)) for result in some]], schema=ids)
            yield Chunk(batch, [[text(value) for value in replies.summary(result.reply)] for result in some])

    added = pa.schema(dict.fromkeys(("output", "finish_reason", "error"), pa.string()))
    return ResultTable(ids, None, added, False, chunks())
