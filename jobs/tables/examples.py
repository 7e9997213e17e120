"""Chooses a job's examples from their table. The job keeps them, so it never needs that table again."""

import json
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from headrace.base.errors import BadRequest, BadRow
from headrace.base.settings import MIB, Settings
from headrace.formats import jsontext
from headrace.formats.source import Source
from headrace.formats.tables import cells
from headrace.formats.tables.columns import ABSENT, check_columns, lookup
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.reading import read_table
from headrace.formats.tables.table import Table
from headrace.jobs.options import MOST_EXAMPLES, Example, Examples, JobOptions
from headrace.jobs.outcomes.schema_columns import Fields
from headrace.jobs.prompts.prompter import Prompter
from headrace.jobs.prompts.values import is_blank
from headrace.jobs.quality.spellings import Spellings

# The api reads the table while its caller waits.
_MOST_ROWS = 100_000
_MOST_TABLE_BYTES = 128 * MIB
# The examples are stored with the job, and sent with every row.
_MOST_KEPT_BYTES = MIB

# Takes the name of an input, and gives its files, or a job's results.
Opener = Callable[[str], Sequence[Source] | Table]


class _Candidate(NamedTuple):
    number: int
    cells: bytes
    answer: str


def with_examples(options: JobOptions, open_table: Opener, settings: Settings) -> JobOptions:
    """The options with `examples.rows` filled in. Raises BadRequest."""
    wanted = options.examples
    if wanted is None:
        return options
    plain = replace(options, examples=None)
    try:
        table = open_table(wanted.input)
        if not isinstance(table, Table):
            table = read_table(table, [*options.names(), wanted.answer], ReadOptions(), settings)
        prompter = Prompter(plain, table, settings.max_line_bytes, also=[wanted.answer])
        chosen = _choose(_candidates(table, prompter, wanted.answer, answer_reader(options)), wanted)
        rows = [_checked(candidate, prompter) for candidate in chosen]
    except BadRequest as error:
        message = f"In the examples: {error.message}"
        raise BadRequest(message, code=error.code, param="examples", line=error.line) from None
    return replace(options, examples=replace(wanted, rows=rows))


def check_examples_have(names: list[str], options: JobOptions) -> None:
    """Refuse a retry whose prompt uses a column that was not kept with the examples."""
    for example in options.examples.rows if options.examples else ():
        row = jsontext.parse(example.cells.encode())
        for name in names:
            if lookup(row, name, {}) is ABSENT:
                message = f"The job's examples were kept without {name!r:.100}. To use that column, submit a new job."
                raise BadRequest(message, param="prompt")


def _candidates(table: Table, prompter: Prompter, column: str, read: Callable[[object], str]) -> Iterator[_Candidate]:
    """The rows that have an answer."""
    number = size = 0
    for batch in table.batches:
        size += batch.nbytes
        if number + len(batch) > _MOST_ROWS or size > _MOST_TABLE_BYTES:
            limit = f"{_MOST_ROWS:,} rows or {_MOST_TABLE_BYTES // MIB} MiB"
            raise BadRequest(f"The table has more than {limit}, the limit on a table of examples. Give a part of it.")
        for row in prompter.rows(batch):
            number += 1
            try:
                answer = lookup(row, column, {})
                if not is_blank(answer):
                    yield _Candidate(number, _as_json(row), read(answer))
            except BadRow as error:
                raise _at_row(number, error) from None
    check_columns([column], prompter.columns())


def _as_json(row: dict[str, object]) -> bytes:
    return cells.as_json({name: cell for name, cell in row.items() if not cells.has_binary(cell)})


def _choose(candidates: Iterator[_Candidate], wanted: Examples) -> list[_Candidate]:
    chosen = _spread(list(candidates), wanted.limit) if wanted.limit else list(islice(candidates, MOST_EXAMPLES + 1))
    if not chosen:
        raise BadRequest(f"No row has an answer in {wanted.answer!r:.100}.")
    if len(chosen) > MOST_EXAMPLES:
        raise BadRequest(f"More than {MOST_EXAMPLES:,} rows have an answer. Give examples.limit, such as 12.")
    if sum(len(each.cells) + len(each.answer) for each in chosen) > _MOST_KEPT_BYTES:
        raise BadRequest(f"They come to more than {_MOST_KEPT_BYTES // MIB} MiB, the limit. Lower examples.limit.")
    return chosen


def _spread(candidates: list[_Candidate], limit: int) -> list[_Candidate]:
    """A row of each answer in turn. They are drawn at random, since a sorted file's first rows are all alike."""
    draw = random.Random(0).random
    by_answer = defaultdict(list)
    for candidate in sorted(candidates, key=lambda _: draw()):
        by_answer[candidate.answer].append(candidate)
    rounds = zip_longest(*by_answer.values())
    return list(islice(filter(None, chain.from_iterable(rounds)), limit))


def _checked(candidate: _Candidate, prompter: Prompter) -> Example:
    try:
        prompter.body(jsontext.parse(candidate.cells))
    except BadRow as error:
        raise _at_row(candidate.number, error) from None
    return Example(candidate.cells.decode(), candidate.answer)


def _at_row(number: int, error: BadRow) -> BadRequest:
    return BadRequest(f"Row {number:,} cannot be shown. {error.message}", code=error.code)


def answer_reader(options: JobOptions) -> Callable[[object], str]:
    """A function from a cell to the answer that the model should have given. It raises BadRow."""
    if options.choices:
        return partial(_label, Spellings(options.labels))
    if options.schema is not None:
        return _JsonReader(Fields(options.schema))
    return _text


def _text(cell: object) -> str:
    if cells.has_binary(cell):
        raise BadRow("Its answer is not text.")
    return cells.as_text(cell)


def _label(spellings: Spellings, cell: object) -> str:
    text = _text(cell)
    label = spellings.label(text)
    if label is None:
        raise BadRow(f"Its answer, {text!r:.80}, is not one of the choices.")
    return label


class _JsonReader:
    def __init__(self, fields: Fields) -> None:
        self._fields = fields

    def __call__(self, cell: object) -> str:
        text = _text(cell)
        # A cell of text may hold JSON, or be the string that the schema asks for.
        with suppress(ValueError):
            return self._fitting(jsontext.parse(text.encode("utf-8", "backslashreplace")))
        try:
            return self._fitting(text)
        except ValueError:
            raise BadRow(f"Its answer, {text!r:.80}, is not JSON that fits the schema.") from None

    def _fitting(self, value: object) -> str:
        self._fields.values(value)
        return json.dumps(value, ensure_ascii=False)
