"""Shows what a table job would do, and runs nothing."""

import random
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from headrace.base.errors import BadRow
from headrace.base.settings import MIB, Settings
from headrace.formats.source import Source
from headrace.formats.tables.reading import read_table
from headrace.formats.tables.table import Table, no_rows
from headrace.jobs.endpoints import media
from headrace.jobs.options import JobOptions
from headrace.jobs.preview.counting import Count
from headrace.jobs.prompts.chat_template import text_of
from headrace.jobs.prompts.chunking import NUMBERED_IN, Chunker, free_name
from headrace.jobs.prompts.prompter import Prompter
from headrace.jobs.prompts.tokenizer import Tokenizer
from headrace.jobs.tables.planning import batches_for, report

_SHOWN_ROWS = 5
# A few rows can make very long prompts. Past this much of them, no more are shown, and the clock may end a batch.
_ENOUGH_CHARACTERS = 4 * MIB
# Tokenizing is far slower than rendering. No more of one cell's pieces are made, either.
_ENOUGH_TO_TOKENIZE = MIB // 4
_ENOUGH_PIECES = 1000
# Only a very long row makes so large a batch, and reading the next beside it would double the api's memory.
_LONG_ROW_BYTES = 16 * MIB
# For the second half of the time, one row in this many is counted. A file's end may be unlike its start.
_THINNING = 32


class Reader(NamedTuple):
    """What is known of how the model reads. `doubt` says why its tokens cannot be counted."""

    tokenizer: Tokenizer | None = None
    context: int | None = None
    doubt: str | None = "No model was named."


def preview(
    given: Sequence[Source] | Table, spec: JobOptions, settings: Settings, seconds: float, reader: Reader | None = None
) -> dict[str, Any]:
    """Read for about `seconds`: what was detected, the first prompts, and an estimate of the whole."""
    if not isinstance(given, Table):
        given = read_table(given, spec.names(), spec.read, settings, until=time.monotonic() + seconds)
    return _Preview(given, spec, settings, reader or Reader()).read(seconds)


class _Preview:
    def __init__(self, table: Table, spec: JobOptions, settings: Settings, reader: Reader) -> None:
        self._table = table
        self._spec = spec
        self._reader = reader
        self._prompter = Prompter(spec, table, settings.max_line_bytes, reader.tokenizer)
        self._chunker = Chunker(spec.chunk, reader.tokenizer) if spec.chunk and reader.tokenizer else None
        self._count = Count(spec, None, None) if reader.doubt else Count(spec, reader.tokenizer, reader.context)
        self._enough = _ENOUGH_TO_TOKENIZE if reader.tokenizer else _ENOUGH_CHARACTERS
        self._shown: list[dict[str, Any]] = []
        self._characters = 0
        # The input's rows that were read, looked into, and stood for by those; and the job's rows that those make.
        self._read = self._counted = self._covered = 0
        self._made = 0.0
        self._are_pieces_guessed = bool(spec.chunk and not self._chunker)

    def read(self, seconds: float) -> dict[str, Any]:
        if self._chunker:
            self._chunker.check(self._table)
        reached_end = self._read_rows(seconds)
        if not self._read:
            raise no_rows()
        has_every_row = reached_end and (self._table.is_whole or self._read == self._spec.limit)
        if has_every_row and self._counted == self._read:
            self._prompter.check_all_seen()
        if self._chunker:
            self._table.detected[NUMBERED_IN] = free_name(self._prompter.columns())
        found = report(self._table, self._spec, self._prompter)
        estimate = self._estimate(has_every_row)
        return {
            "detected": found.detected,
            "columns": found.columns,
            "output_columns": found.output_columns,
            "warnings": found.warnings + _too_long(estimate),
            "prompts": self._shown,
            "estimate": estimate,
        }

    def _read_rows(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        draw = random.Random(0).random
        table = self._table.first(self._spec.limit)
        # A workbook may hold the pieces of a text that it could not hold whole.
        for batch in table.batches if self._spec.chunk else batches_for(self._spec, table):
            self._read += len(batch)
            if self._counted and time.monotonic() > deadline:
                return False
            for row in self._prompter.rows(batch):
                left = deadline - time.monotonic()
                is_hurried = self._characters > self._enough and left < seconds / 2
                if is_hurried and left < 0:
                    break
                if not is_hurried:
                    self._look_into(row, 1)
                elif draw() * _THINNING < 1:
                    self._look_into(row, _THINNING)
            if batch.nbytes > _LONG_ROW_BYTES:
                return False
        return True

    def _look_into(self, row: dict[str, Any], weight: int) -> None:
        self._counted += 1
        self._covered += weight
        for piece, scale in self._pieces(row):
            self._made += weight * scale
            is_shown = len(self._shown) < _SHOWN_ROWS and self._characters <= _ENOUGH_CHARACTERS and weight == 1
            entry = self._entry(piece, weight * scale)
            if is_shown:
                if self._spec.images:
                    media.abridge(entry["messages"] or [])
                self._shown.append({"row": len(self._shown) + 1, **entry})

    def _pieces(self, row: dict[str, Any]) -> Iterator[tuple[dict[str, Any], float]]:
        """The rows that it makes, each with how many it stands for."""
        column = self._chunker and self._chunker.column_in(row)
        if not (self._chunker and column and isinstance(text := row[column], str) and text):
            yield row, 1
            return
        pieces, scale = self._chunker.sample(text, _ENOUGH_PIECES, _ENOUGH_TO_TOKENIZE)
        self._are_pieces_guessed |= scale != 1
        yield from ((row | {column: piece}, scale) for piece in pieces)

    def _entry(self, row: dict[str, Any], weight: float) -> dict[str, Any]:
        entry: dict[str, Any] = {"messages": None, "truncated": False, "error": None}
        if not self._spec.names():
            return entry
        try:
            body, truncated = self._prompter.body(row)
        except BadRow as error:
            return entry | {"error": error.message}
        messages = self._spec.endpoint.as_messages(body)
        self._characters += sum(len(text_of(message)) for message in messages)
        self._count.add(body, weight)
        return entry | {"messages": messages, "truncated": truncated}

    def _estimate(self, has_every_row: bool) -> dict[str, Any]:
        spec, reader = self._spec, self._reader
        given = self._read if has_every_row else min(_guess_rows(self._table, self._read), spec.limit or 2**63)
        scale = given / self._covered
        rows = round(self._made * scale)
        return {
            "rows": rows,
            "rows_exact": has_every_row and not self._are_pieces_guessed and (not spec.chunk or self._counted == given),
            "rows_counted": self._counted,
            **self._count.figures(scale),
            "max_output_tokens": _most_written(spec, rows),
            "context_tokens": reader.context,
            "tokens_note": self._tokens_note(given),
        }

    def _tokens_note(self, given: int) -> str | None:
        if not self._spec.names():
            return None
        if self._reader.doubt:
            return f"Tokens are guessed from bytes. {self._reader.doubt}"
        notes = []
        if self._counted < given:
            notes.append(f"Tokens are scaled up from {self._counted:,} rows.")
        if self._spec.images:
            notes.append("The images' tokens are left out.")
        return " ".join(notes) or None


def _too_long(estimate: dict[str, Any]) -> list[str]:
    if not estimate["rows_too_long"]:
        return []
    return [
        f"Some rows ({estimate['rows_too_long']:,}) will fail, since their prompts do not fit the "
        f"model's context of {estimate['context_tokens']:,} tokens. The longest prompt has "
        f"{estimate['longest_prompt_tokens']:,}. Use truncate or chunk."
    ]


def _most_written(spec: JobOptions, rows: int) -> int | None:
    if not spec.endpoint.cap_fields:
        return 0
    cap: int | None = spec.endpoint.token_cap(spec.params)
    # Weighing writes a token at each fork, and labels have fewer forks than there are labels.
    forks = len(spec.choices) - 1 if spec.choices and spec.scored_labels else 0
    return cap and (cap * spec.samples + forks) * rows


def _guess_rows(table: Table, rows: int) -> int:
    return table.stated_rows or max(rows, round(rows / (table.share_read() or 1)))
