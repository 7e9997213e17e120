"""Turns a table's rows into request bodies."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from headrace.base.errors import BadRequest, BadRow
from headrace.formats import jsontext
from headrace.formats.tables import cells
from headrace.formats.tables.class_labels import class_labels, named
from headrace.formats.tables.columns import ABSENT, Columns, lookup, loosely, unknown_column
from headrace.formats.tables.json.reading import ColumnKinds
from headrace.formats.tables.table import Table
from headrace.formats.text import utf8_size
from headrace.jobs.endpoints import Body, confidence, thinking
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes.verdicts import CUT_OFF, CUT_OFF_REASON
from headrace.jobs.prompts.fitting import Fitter
from headrace.jobs.prompts.media_cells import urls_in
from headrace.jobs.prompts.prefixes import Prefixes
from headrace.jobs.prompts.tokenizer import Tokenizer

# For a table that is itself a job's result, these keys of `detected` name its error and finish reason columns.
ERRORS_IN = "error_column"
FINISHES_IN = "finish_reason_column"

# One row of a table, by column.
Cells = dict[str, object]


class PromptModel(NamedTuple):
    """What a job's model brings to its prompts. A cut that needs a missing `tokenizer` or `fitter` is not made."""

    tokenizer: Tokenizer | None = None
    prefixes: Prefixes = Prefixes()
    fitter: Fitter | None = None


class Prompter:
    """`max_bytes` bounds a row's messages, all together."""

    def __init__(
        self, options: JobOptions, table: Table, max_bytes: int = sys.maxsize, model: PromptModel | None = None
    ) -> None:
        self._tokenizer, prefixes, fitter = model or PromptModel()
        self._options = options
        self._endpoint = options.endpoint
        self._table = table
        self._templates = options.templates()
        self._prefixes = prefixes.needed_by(self._templates)
        self._known_prefixes = prefixes.known
        self._fitter = fitter if options.truncate and options.truncate.fits_context else None
        self._max_bytes = max_bytes
        self._literal_bytes = sum(utf8_size(text) for each in self._templates.values() for text in each.literals)
        self._unseen = dict.fromkeys(options.names())
        self._json_kinds = ColumnKinds()
        self._fixed = {"model": options.model, **options.params, **_constraint(options)}
        if options.thinks is not None:
            self._fixed[thinking.FIELD] = options.thinks
        self._cut_column = loosely(options.truncate.column) if options.truncate else None
        self._errors_in: str | None = table.detected.get(ERRORS_IN)
        self._finishes_in: str | None = table.detected.get(FINISHES_IN)
        needed = filter(None, [*options.names(), self._errors_in, self._finishes_in])
        self._needed = {} if table.is_json else table.positions(needed)
        self._labels = class_labels(table.schema)
        self._is_first_batch = True

    def rows(self, batch: pa.RecordBatch) -> Iterator[Cells]:
        """A batch's rows, with at least the columns that the prompt uses."""
        if self._table.is_json:
            texts = batch.column(0).to_pylist()[::-1]
            while texts:
                row = jsontext.parse(texts.pop())  # Popping frees a long row's text once it is parsed.
                self._json_kinds.see(row)
                yield row
            return
        columns = {name: self._values(batch, position) for name, position in self._needed.items()}
        rows = [{name: values[n] for name, values in columns.items()} for n in range(len(batch))]
        if self._is_first_batch:
            self._is_first_batch = False
            _check_not_binary(rows, self._options.text_names())
        yield from rows

    def _values(self, batch: pa.RecordBatch, position: int) -> list[object]:
        field = self._table.schema.field(position)
        values = cells.values_of(batch.column(position), field, cells.text_or_binary)
        labels = self._labels.get(field.name)
        return [named(value, labels) for value in values] if labels else values

    def columns(self) -> dict[str, str]:
        """The columns of the rows read so far, and their types."""
        if self._table.is_json:
            return self._json_kinds.kinds()
        return {field.name: str(field.type) for field in self._table.fields}

    def check_all_seen(self) -> None:
        """A field that no row has is a mistake in the prompt, and not in every row."""
        for name in self._unseen:
            raise unknown_column(name, self.columns())

    def body(self, row: Cells) -> tuple[Body, bool]:
        """A row's request, and whether a cell was cut to make it. Raises BadRow."""
        indexes: dict[int, Columns] = {}
        if self._unseen:
            self._unseen = {name: None for name in self._unseen if _lacks(row, name, indexes)}
        reason = self._earlier_fault(row)
        if reason:
            raise BadRow(f"The row failed in the job before. {reason}", code="upstream_failed")
        if self._fitter and self._options.truncate:
            column = self._options.truncate.column
            cell = _text(row, column, indexes)
            return self._fitter.cut(column, cell, lambda kept: self._request(row, indexes, lambda _: kept)[0])
        return self._request(row, indexes, self._truncated)

    def blank_body(self) -> Body:
        """The request for a row whose cells are all empty."""
        return self._request(dict.fromkeys(self._options.names(), ""), {}, str)[0]

    def _request(self, row: Cells, indexes: dict[int, Columns], cut: Callable[[str], str]) -> tuple[Body, bool]:
        truncated = False
        size = self._literal_bytes

        def text_of(name: str) -> str:
            nonlocal truncated, size
            text = _text(row, name, indexes)
            if self._cut_column and loosely(name) == self._cut_column:
                whole, text = text, cut(text)
                truncated |= len(text) < len(whole)
            # Cells are counted before they are joined, so a prompt that is too long is never built.
            size += utf8_size(text)
            if size > self._max_bytes:
                raise self._too_long()
            return text

        def urls_of(names: list[str]) -> list[str]:
            nonlocal size
            urls = _urls(row, names, indexes)
            size += sum(map(len, urls))
            if size > self._max_bytes:
                message = f"In base64, this row's media pass {self._max_bytes:,} bytes, the limit (max_line_bytes)."
                raise BadRow(f"{message} Give an s3:// address instead.", code="media_too_large", param=names[0])
            return urls

        messages: list[Body] = [
            {"role": role, "content": template.render(text_of)} for role, template in self._templates.items()
        ]
        if self._prefixes:
            self._add_prefixes(messages)
        if self._options.images:
            images = [{"type": "image_url", "image_url": {"url": url}} for url in urls_of(self._options.images)]
            # Models are trained with the images first.
            messages[-1]["content"] = [*images, {"type": "text", "text": messages[-1]["content"]}]
        if self._options.audio:
            column = self._options.audio
            sound, *others = urls_of([column])
            if others:
                raise BadRow(f"The field {column!r} holds several sounds, and not one.", code="bad_media", param=column)
            messages.append({"role": "audio", "content": sound})
        if self._options.messages:
            conversation = _text(row, self._options.messages, indexes)
            if size + utf8_size(conversation) > self._max_bytes:
                raise self._too_long()
            messages += _conversation(conversation, self._options.messages)
        return self._fixed | self._endpoint.table_request(messages), truncated

    def _add_prefixes(self, messages: list[Body]) -> None:
        """A cell may already begin with one of the model's prompts."""
        for message in messages:
            if not message["content"].startswith(self._known_prefixes):
                message["content"] = self._prefixes.get(message["role"], "") + message["content"]

    def _earlier_fault(self, row: Cells) -> str | None:
        """If the table is an earlier job's result, why this row's answer in that job is not whole."""
        if self._errors_in and row.get(self._errors_in):
            return str(row[self._errors_in])
        if self._finishes_in:
            # With several samples, the cell is a list of finish reasons, which a batch's table holds as JSON text.
            finishes = row.get(self._finishes_in)
            if isinstance(finishes, (str, list)) and "length" in finishes:
                return f"{CUT_OFF}: {CUT_OFF_REASON}"
        return None

    def _truncated(self, text: str) -> str:
        cut = self._options.truncate
        assert cut
        text = text[: cut.max_chars]
        return self._tokenizer.first(text, cut.max_tokens) if cut.max_tokens and self._tokenizer else text

    def _too_long(self) -> BadRow:
        message = f"This row's prompt is longer than {self._max_bytes:,} bytes, the limit (max_line_bytes)."
        return BadRow(message, code="prompt_too_long", param="prompt")


def _check_not_binary(rows: list[Cells], names: list[str]) -> None:
    """Refuse a prompt that names a binary column. A few binary cells among text fail only their own rows."""
    for name in names:
        given = _given(rows, name)
        if cells.has_binary(next(given, None)) and all(map(cells.has_binary, given)):
            raise BadRequest(_not_text(name), code="binary_column", param="prompt")


def _given(rows: list[Cells], name: str) -> Iterator[object]:
    for row in rows:
        with suppress(BadRow):
            value = lookup(row, name, {})
            if value is not ABSENT and value is not None:
                yield value


def _not_text(name: str) -> str:
    fault = f"The column {name!r} holds bytes that are not text, such as an image or a sound."
    return f"{fault} A prompt takes only text. Name such a column in images, or in audio."


def _constraint(options: JobOptions) -> Body:
    if options.choices:
        scoring = {confidence.FIELD: options.scored_labels} if options.scored_labels else {}
        return {"structured_outputs": {"choice": options.choices}, **scoring}
    if options.schema is not None:
        described = {"name": "answer", "schema": options.schema}
        return {"response_format": {"type": "json_schema", "json_schema": described}}
    return {}


def _lacks(row: Cells, name: str, indexes: dict[int, Columns]) -> bool:
    try:
        return lookup(row, name, indexes) is ABSENT
    except BadRow:
        return False  # The name is ambiguous, so the row has at least two such fields.


def _text(row: Cells, name: str, indexes: dict[int, Columns]) -> str:
    value = lookup(row, name, indexes)
    if value is ABSENT or cells.is_missing(value):
        state = "missing" if value is ABSENT else "null"
        raise BadRow(f"The field {name!r} is {state} in this row.", code="missing_field", param=name)
    if isinstance(value, str):
        return value
    if cells.has_binary(value):
        raise BadRow(_not_text(name), code="binary_column", param=name)
    return cells.as_text(value)


def _urls(row: Cells, names: list[str], indexes: dict[int, Columns]) -> list[str]:
    """Rows may have different numbers of images, so only a row with none is at fault."""
    found = ((name, lookup(row, name, indexes)) for name in names)
    urls = [url for name, cell in found if cell is not ABSENT for url in urls_in(cell, name)]
    if not urls:
        raise BadRow(f"This row has nothing in {' or '.join(map(repr, names))}.", code="missing_field", param=names[0])
    return urls


def _conversation(text: str, name: str) -> list[Body]:
    try:
        messages = jsontext.parse(text.encode("utf-8", "backslashreplace"))
    except ValueError:
        messages = None
    if not messages or not isinstance(messages, list) or not all(isinstance(m, dict) and "role" in m for m in messages):
        message = f"The field {name!r} is not a JSON list of messages, each with a role."
        raise BadRow(message, code="invalid_messages", param=name)
    # Parquet gives every message every other message's keys, as nulls.
    return [{key: item for key, item in m.items() if item is not None or key == "content"} for m in messages]
