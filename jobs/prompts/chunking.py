"""Makes a row of each piece of a long text."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from headrace.base.errors import BadInput, BadRequest, BadRow
from headrace.formats import jsontext
from headrace.formats.frames import grouped
from headrace.formats.tables import cells, sizes
from headrace.formats.tables.columns import Columns, free_name
from headrace.formats.tables.metadata import retyped
from headrace.formats.tables.table import BATCH_BYTES, BATCH_ROWS, Table, in_batches
from headrace.jobs.errands import Crew
from headrace.jobs.options import Chunking
from headrace.jobs.prompts.splitting import Cell, Group, Sizes, split_texts
from headrace.jobs.prompts.tokenizer import Tokenizer

# This key of `detected` names the column that numbers the pieces.
NUMBERED_IN = "chunk_column"
_TEXT = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.null())
_Split = Callable[[Iterable[Iterable[Cell]]], Iterator[Group]]


class _Piece(NamedTuple):
    """`source` is the rest of the piece's row, as a batch of one row. `size` is the bytes of the row it will make."""

    source: pa.RecordBatch
    number: int
    text: str | None
    size: int


class Chunker:
    def __init__(self, asked: Chunking, tokenizer: Tokenizer, max_tokens: int) -> None:
        self._asked = asked
        self._max_tokens = max_tokens
        self._tokenizer = tokenizer

    def column_in(self, names: Iterable[str]) -> str | None:
        """The column to split, or None if it is missing or ambiguous. Such a row fails when its prompt is made."""
        try:
            column, path = Columns(names).locate(self._asked.column) or (None, [])
        except BadRow:
            return None
        if path:
            raise BadRequest(f"chunk.column must be a whole column, and not a path into {column!r}.", param="chunk")
        return column

    def sample(self, text: str, most_pieces: int, most_characters: int) -> tuple[list[str], float]:
        """A text's first pieces, and how many of all its pieces each stands for."""
        first: list[str] = []
        size = 0
        for piece in self._tokenizer.pieces(text, self._max_tokens, self._asked.overlap):
            if len(first) == most_pieces or size > most_characters:
                new_share = 1 - self._asked.overlap / self._max_tokens
                repeated = (1 - new_share) * size / len(first)
                return first, (len(text) - repeated) / (size * new_share)
            first.append(piece)
            size += len(piece)
        return first, 1

    def check(self, table: Table) -> None:
        if not table.is_json:
            field = table.schema.field(self._position(table))
            kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
            if kind not in _TEXT:
                raise BadRequest(f"chunk cuts text, and the column {field.name!r} holds {field.type}.", param="chunk")

    def _position(self, table: Table) -> int:
        self.column_in(table.schema.names)  # This refuses a path into a column.
        (position,) = table.positions([self._asked.column]).values()
        return position

    def table(self, table: Table, model: str, crew: Crew) -> Table:
        """The table with a row for each piece. A piece replaces the whole text, which would be vast if repeated."""
        self.check(table)
        split = partial(split_texts, self._tokenizer, Sizes(model, self._max_tokens, self._asked.overlap), crew)
        chunked = self._of_json(table, split) if table.is_json else self._of_columns(table, split)
        return replace(chunked, batches=sizes.counted(chunked.batches, sizes.decoded_size, crew.bench.settings))

    def _of_json(self, table: Table, split: _Split) -> Table:
        def cells_to_split() -> Iterator[Cell]:
            texts = chain.from_iterable(batch.column(0).to_pylist() for batch in table.batches)
            for line, text in enumerate(texts, 1):
                row = _fields(text)
                name = table.detected.setdefault(NUMBERED_IN, free_name("chunk", row))
                if name in row:
                    raise BadInput(f"Row {line:,} has a field {name!r}, the name for a piece's number. Rename it.")
                column = self.column_in(row)
                yield Cell((row, column), column and jsontext.parse(cells.as_json(row[column])), len(text))

        def rows_of(source: tuple[dict[str, Any], str | None], pieces: Iterable[Any]) -> Iterator[list[bytes]]:
            row, column = source
            name = table.detected[NUMBERED_IN].encode()
            for number, piece in enumerate(pieces, 1):
                cut = {column: piece} if isinstance(piece, str) else {}
                fields = (cells.as_json(key) + b":" + cells.as_json(value) for key, value in (row | cut).items())
                yield [b"{%b}" % b",".join([*fields, b'"%b":%d' % (name, number)])]

        groups = (
            chain.from_iterable(rows_of(source, pieces) for source, pieces in group)
            for group in split([cells_to_split()])
        )
        return replace(table, batches=chain.from_iterable(in_batches(rows, table.schema) for rows in groups))

    def _of_columns(self, table: Table, split: _Split) -> Table:
        position = self._position(table)
        field = table.schema.field(position)
        name = table.detected[NUMBERED_IN] = free_name("chunk", table.schema.names)
        schema = table.schema.append(pa.field(name, pa.int64()))
        if field.type not in (pa.string(), pa.large_string()):
            schema = retyped(schema.set(position, pa.field(field.name, pa.large_string())), [field.name])
        # No group spans two batches, whose dictionaries together might overflow their index type.
        pieces = map(_pieces_of, split(_cells_of(batch, position, field) for batch in table.batches))
        groups = chain.from_iterable(grouped(each, attrgetter("size"), BATCH_BYTES) for each in pieces)
        return replace(table, schema=schema, batches=(_joined(group, position, schema) for group in groups))


def _cells_of(batch: pa.RecordBatch, position: int, field: pa.Field) -> Iterator[Cell]:
    others = batch.set_column(position, field.name, pa.nulls(len(batch)))
    for row, text in enumerate(cells.values_of(batch.column(position), field, _as_text)):
        yield Cell(others.slice(row, 1), text, len(text or ""))


def _pieces_of(group: Iterable[tuple[pa.RecordBatch, Iterable[Any]]]) -> Iterator[_Piece]:
    for source, texts in group:
        source_size = sizes.decoded_size(source)
        for number, text in enumerate(texts, 1):
            # The floor on a row's size keeps a batch within BATCH_ROWS.
            yield _Piece(source, number, text, max(source_size + len(text or ""), BATCH_BYTES // BATCH_ROWS))


def _as_text(data: bytes) -> str:
    text = cells.text_or_binary(data)
    if isinstance(text, str):
        return text
    raise BadInput("chunk cuts text, and its column holds bytes that are not text.", param="chunk")


def _fields(text: bytes) -> dict[str, Any]:
    """A JSON row's values keep their exact text, unless the row has a lone surrogate, which msgspec refuses."""
    try:
        return msgspec.json.decode(jsontext.strict(text), type=dict[str, msgspec.Raw])
    except msgspec.DecodeError:
        return dict(json.loads(text))


def _joined(pieces: list[_Piece], position: int, schema: pa.Schema) -> pa.RecordBatch:
    columns = pa.concat_batches([piece.source for piece in pieces]).columns
    columns[position] = pa.array([piece.text for piece in pieces], schema.field(position).type)
    return pa.record_batch([*columns, pa.array([piece.number for piece in pieces], pa.int64())], schema=schema)
