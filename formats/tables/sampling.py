"""Draws a random sample of a table's rows, in one pass and in flat memory.

Think of shuffling the rows by inserting each, in turn, at a random rank among the rows before it. A sample is the top
of that order, so a larger sample contains a smaller one. A row that enters below the top can never rise, and is
dropped at once. The others wait in a scratch file until it is known which of them the later rows push out.
"""

import hashlib
import struct
from array import array
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count, islice
from operator import mod
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

import pyarrow as pa

from headrace.formats.checkpoints import checkpoint
from headrace.formats.tables.metadata import with_index_column
from headrace.formats.tables.rows import merged, taken
from headrace.formats.tables.table import BATCH_BYTES, BATCH_ROWS, CostlyRows, Table, load, saving

# This key of `detected` has the number of rows that the sample was drawn from.
SAMPLED_FROM = "sampled_from"

# The draw must never change: users' seeds rest on it, and `client/sampling.py` repeats it.
_BLOCK_ROWS = 4096
_BLOCK = struct.Struct(f"<{_BLOCK_ROWS}Q")
_RANK_BYTES = array("q").itemsize
_PUSHED_OUT = -1


def sampled(table: Table, size: int, seed: int, scratch_dir: Path | None) -> Table:
    """`size` of the table's rows, or all if it has no more, in their order. The first comes once all are read."""
    if isinstance(table.batches, CostlyRows):
        rows = table.detected[SAMPLED_FROM] = table.batches.count
        return replace(table, batches=table.batches.only(drawn_numbers(rows, size, seed, scratch_dir)))
    if table.stated_rows is None or size < table.stated_rows:
        table = with_index_column(table)
    return replace(table, batches=merged(_drawn(table, size, seed, scratch_dir), table.schema))


def drawn_numbers(rows: int, size: int, seed: int, scratch_dir: Path | None) -> Iterator[int]:
    """The numbers, from 1, of the rows that `sampled` draws from a table of so many `rows`."""
    schema, numbers = pa.schema({"number": pa.int64()}), range(1, rows + 1)
    blocks = (numbers[start : start + BATCH_ROWS] for start in range(0, rows, BATCH_ROWS))
    table = Table(schema, (pa.record_batch([block], schema=schema) for block in blocks), {})
    return chain.from_iterable(batch["number"].to_pylist() for batch in _drawn(table, size, seed, scratch_dir))


def _entry_ranks(seed: int) -> Iterator[int]:
    """The rank at which each row enters, from 0. SHAKE is a standard, so no library's version changes the draw."""
    blocks = (hashlib.shake_128(struct.pack("<QQ", seed, block)).digest(_BLOCK.size) for block in count())
    return map(mod, chain.from_iterable(map(_BLOCK.unpack, blocks)), count(1))


def _drawn(table: Table, size: int, seed: int, scratch_dir: Path | None) -> Iterator[pa.RecordBatch]:
    folder = str(scratch_dir) if scratch_dir else None
    with (
        SpooledTemporaryFile(BATCH_BYTES, dir=folder) as candidates,
        SpooledTemporaryFile(BATCH_BYTES, dir=folder) as ranks,
    ):
        table.detected[SAMPLED_FROM] = _save_candidates(table, size, seed, candidates, ranks)
        _mark_pushed_out(ranks, size)
        candidates.seek(0)
        ranks.seek(0)
        for batch in load(candidates, {}).batches:
            checkpoint()
            kept = [row for row, rank in enumerate(_read_ranks(ranks, len(batch))) if rank != _PUSHED_OUT]
            if kept:
                yield taken(batch.replace_schema_metadata(), kept)


def _save_candidates(table: Table, size: int, seed: int, candidates: IO[bytes], ranks: IO[bytes]) -> int:
    """Save each row that enters within the top, and its rank. Returns the number of rows read."""
    entry_ranks = _entry_ranks(seed)
    rows = 0
    with saving(table, candidates) as writer:
        for batch in table.batches:
            checkpoint()
            rows += len(batch)
            entered = {row: rank for row, rank in enumerate(islice(entry_ranks, len(batch))) if rank < size}
            if entered:
                writer.write_batch(taken(batch, list(entered)))
                ranks.write(array("q", entered.values()))
    return rows


def _mark_pushed_out(ranks: IO[bytes], size: int) -> None:
    """Goes from the last row to the first. Each row that stays leaves one place fewer for the rows before it."""
    places = size
    step = _BLOCK_ROWS * _RANK_BYTES
    for start in reversed(range(0, ranks.tell(), step)):
        checkpoint()
        ranks.seek(start)
        block = _read_ranks(ranks, _BLOCK_ROWS)
        for row in reversed(range(len(block))):
            if block[row] < places:
                places -= 1
            else:
                block[row] = _PUSHED_OUT
        ranks.seek(start)
        ranks.write(block)


def _read_ranks(ranks: IO[bytes], rows: int) -> "array[int]":
    return array("q", ranks.read(rows * _RANK_BYTES))
