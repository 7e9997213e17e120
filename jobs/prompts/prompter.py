"""Turns a table's rows into request bodies."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from headrace.base.errors import BadRequest, BadRow
from headrace.formats import jsontext
from headrace.formats.tables import cells
from headrace.formats.tables.columns import ABSENT, Columns, lookup, loosely, unknown_column
from headrace.formats.tables.json.reading import ColumnKinds
from headrace.formats.tables.rows import RowReader
from headrace.formats.tables.table import FAULTS, Table
from headrace.formats.text import utf8_size
from headrace.jobs.endpoints import Body, confidence, filling, opening, thinking
from headrace.jobs.options import Example, JobOptions
from headrace.jobs.outcomes.verdicts import CUT_OFF, CUT_OFF_REASON
from headrace.jobs.prompts.chat_template import text_of
from headrace.jobs.prompts.fitting import Fitter
from headrace.jobs.prompts.framing import Exchange, Frame, split_system
from headrace.jobs.prompts.grammar import enforceable
from headrace.jobs.prompts.instructions import Wording, wording_for
from headrace.jobs.prompts.media_cells import urls_in
from headrace.jobs.prompts.prefixes import Prefixes
from headrace.jobs.prompts.row_text import Cells as Cells
from headrace.jobs.prompts.row_text import RowText, cell_text
from headrace.jobs.prompts.tokenizer import Tokenizer
from headrace.jobs.prompts.values import is_null, not_text

# For a table that is itself a job's result, these keys of `detected` name its error and finish reason columns.
ERRORS_IN = "error_column"
FINISHES_IN = "finish_reason_column"
# Most embedders read less than this.
_OWN_CHARACTERS = 8000


class PromptModel(NamedTuple):
    """What a job's model brings to its prompts. A cut that needs a missing `tokenizer` or `fitter` is not made."""

    tokenizer: Tokenizer | None = None
    prefixes: Prefixes = Prefixes()
    fitter: Fitter | None = None
    # A classifier's own labels, if they are known.
    labels: Sequence[str] = ()


class Findings(NamedTuple):
    """What some rows showed: expressions that are keys, the names that no row had, and the kinds of JSON values."""

    keys: list[str]
    unseen: list[str]
    json_kinds: dict[str, set[str]]


class Prompter:
    """`max_bytes` bounds a row's messages, all together. `also` names columns to read beside the prompt's."""

    def __init__(
        self,
        options: JobOptions,
        table: Table,
        max_bytes: int = sys.maxsize,
        model: PromptModel | None = None,
        also: Sequence[str] = (),
    ) -> None:
        self._tokenizer, prefixes, fitter, _ = model or PromptModel()
        self._options = options
        self._endpoint = options.endpoint
        self._table = table
        self._model_prefixes = prefixes
        self._unseen: dict[str, None] = {}
        self._names: list[str] = []
        self._known_columns: list[str] = []
        # The expressions that a row has shown to be keys. The list is replaced, and never changed in place.
        self.keys: list[str] = []
        self._read_templates([] if table.is_json else [field.name for field in table.fields])
        self._fitter = fitter if options.truncate and options.truncate.fits_context else None
        self._max_bytes = max_bytes
        self._json_kinds = ColumnKinds()
        wording = wording_for(options)
        self._fixed = _fixed_fields(options, wording)
        self._cut_column = loosely(options.truncate.column) if options.truncate else None
        self._errors_in: str | None = table.detected.get(ERRORS_IN)
        self._finishes_in: str | None = table.detected.get(FINISHES_IN)
        self._has_faults = FAULTS.name in table.hidden_columns
        self._reader = self._row_reader(also)
        self._is_first_batch = True
        examples = options.examples.rows if options.examples else []
        self._frame = Frame(wording, list(map(self._exchange, examples)))

    def _exchange(self, example: Example) -> Exchange:
        row = jsontext.parse(example.cells.encode())
        try:
            _, messages = split_system(self._messages(row, {}, self._truncated)[0])
        except BadRow as error:
            raise BadRequest(f"In the examples: {error.message}", code=error.code, param="examples") from None
        return messages, example.answer

    def _read_templates(self, columns: list[str]) -> None:
        """A placeholder that reads as an expression, such as `artist|title`, may be the name of one of `columns`."""
        self._known_columns += columns
        self._templates = self._options.templates(self._known_columns)
        self._prefixes = self._model_prefixes.needed_by(self._templates)
        templates = self._templates.values()
        self._literal_bytes = sum(utf8_size(text) for each in templates if not each.program for text in each.literals)
        self._doubts = {name: doubt for each in templates for name, doubt in each.doubts.items()}
        # Only a row can show that one of these is a JSON key, or a path into a cell.
        expressions = (text for each in templates for text in each.expressions)
        self._possible_keys = list(dict.fromkeys(text for text in expressions if self._table.is_json or "." in text))
        seen = set(self._names) - set(self._unseen)
        self._names = self._options.names(self._known_columns)
        self._unseen = dict.fromkeys(name for name in self._names if name not in seen)

    def _add_keys(self, keys: list[str]) -> None:
        if new := [key for key in keys if key not in self.keys]:
            self.keys = [*self.keys, *new]
            self._read_templates(new)

    def go_on_with(self, keys: list[str]) -> None:
        """Take up a table in the middle, with the keys that its earlier rows showed."""
        self._is_first_batch = False
        self._add_keys(keys)

    def findings(self) -> Findings:
        return Findings(self.keys, list(self._unseen), self._json_kinds.seen)

    def learn(self, findings: Findings) -> None:
        self._add_keys(findings.keys)
        self._unseen = {name: None for name in self._unseen if name in findings.unseen}
        self._json_kinds.add_seen(findings.json_kinds)

    def _row_reader(self, also: Sequence[str]) -> RowReader:
        if not self._table.is_json:
            index = Columns(self.columns())
            for name in self._doubts:
                if index.locate(name) is None:
                    raise self._unknown(name)
        return RowReader(self._table, filter(None, [*self._names, *also, self._errors_in, self._finishes_in]))

    def _unknown(self, name: str) -> BadRequest:
        return unknown_column(name, self.columns(), f" {self._doubts[name]}" if name in self._doubts else "")

    def rows(self, batch: pa.RecordBatch) -> Iterator[Cells]:
        """A batch's rows, with at least the columns that the prompt uses."""
        if self._table.is_json:
            for row in self._reader.rows(batch):
                self._json_kinds.see(row)
                yield row
            return
        if self._is_first_batch:
            self._is_first_batch = False
            self.check_not_binary(batch)
        yield from self._reader.rows(batch)

    def check_not_binary(self, first: pa.RecordBatch) -> None:
        if not self._table.is_json:
            _check_not_binary(list(self._reader.rows(first)), self._options.text_names(self._known_columns))

    def columns(self) -> dict[str, str]:
        """The columns of the rows read so far, and their types."""
        if self._table.is_json:
            return self._json_kinds.kinds()
        return {field.name: str(field.type) for field in self._table.fields}

    def check_all_seen(self) -> None:
        """A field that no row has is a mistake in the prompt, and not in every row."""
        for name in self._unseen:
            raise self._unknown(name)

    def body(self, row: Cells) -> tuple[Body, bool]:
        """A row's request, and whether a cell was cut to make it. Raises BadRow."""
        indexes: dict[int, Columns] = {}
        if self._possible_keys and (keys := [key for key in self._possible_keys if not _lacks(row, key, indexes)]):
            self._add_keys(keys)
        if self._unseen:
            self._unseen = {name: None for name in self._unseen if _lacks(row, name, indexes)}
        if self._has_faults and row[FAULTS.name]:
            raise BadRow(str(row[FAULTS.name]), code="unreadable_file")
        reason = self._earlier_fault(row)
        if reason:
            raise BadRow(f"The row failed in the job before. {reason}", code="upstream_failed")
        if self._fitter and self._options.truncate:
            column = self._options.truncate.column
            # A template may give a null a default, which leaves nothing to cut.
            if not is_null(lookup(row, column, indexes)):
                cell = cell_text(row, column, indexes)
                return self._fitter.cut(column, cell, lambda kept: self._request(row, indexes, lambda _: kept)[0])
        return self._request(row, indexes, self._truncated)

    def own_text(self, row: Cells) -> str:
        """The start of the cells that a row's prompt uses, without the words that every row shares."""
        indexes: dict[int, Columns] = {}
        texts = []
        for name in self._names:
            with suppress(BadRow):
                text = cell_text(row, name, indexes)
                if name == self._options.messages:
                    text = "\n".join(map(text_of, split_system(_conversation(text, name))[1]))
                texts.append(text[:_OWN_CHARACTERS])
        return cells.encodable("\n".join(texts)[:_OWN_CHARACTERS])

    def blank_body(self) -> Body:
        """The request for a row whose cells are all empty."""
        return self._request(dict.fromkeys(self._names, ""), {}, str)[0]

    def _request(self, row: Cells, indexes: dict[int, Columns], cut: Callable[[str], str]) -> tuple[Body, bool]:
        messages, truncated = self._messages(row, indexes, cut)
        if self._frame:
            messages = self._frame.around(messages)
        return self._fixed | self._endpoint.table_request(messages), truncated

    def _messages(self, row: Cells, indexes: dict[int, Columns], cut: Callable[[str], str]) -> tuple[list[Body], bool]:
        text = RowText(row, indexes, self._cut_column, cut, self._literal_bytes, self._max_bytes)
        messages: list[Body] = [{"role": role, "content": text.of(each)} for role, each in self._templates.items()]
        if self._prefixes:
            self._add_prefixes(messages)
        if self._options.images:
            urls = self._urls(row, self._options.images, indexes, text)
            images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
            # Models are trained with the images first.
            messages[-1]["content"] = [*images, {"type": "text", "text": messages[-1]["content"]}]
        if self._options.audio:
            column = self._options.audio
            sound, *others = self._urls(row, [column], indexes, text)
            if others:
                raise BadRow(f"The field {column!r} holds several sounds, and not one.", code="bad_media", param=column)
            messages.append({"role": "audio", "content": sound})
        if self._options.messages:
            conversation = cell_text(row, self._options.messages, indexes, can_default=False)
            text.count(conversation)
            messages += _conversation(conversation, self._options.messages)
        return messages, text.truncated

    def _urls(self, row: Cells, names: list[str], indexes: dict[int, Columns], text: RowText) -> list[str]:
        urls = _urls(row, names, indexes)
        text.size += sum(map(len, urls))
        if text.size > self._max_bytes:
            message = f"In base64, this row's media pass {self._max_bytes:,} bytes, the limit (max_line_bytes)."
            raise BadRow(f"{message} Give an s3:// address instead.", code="media_too_large", param=names[0])
        return urls

    def _add_prefixes(self, messages: list[Body]) -> None:
        """A cell may already begin with one of the model's prompts, and a condition may write a prompt of its own."""
        prefixes = self._model_prefixes
        for message in messages:
            openings = prefixes.openings if self._templates[message["role"]].program else prefixes.known
            if not message["content"].startswith(openings):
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


def _check_not_binary(rows: list[Cells], names: list[str]) -> None:
    """Refuse a prompt that names a binary column. A few binary cells among text fail only their own rows."""
    for name in names:
        given = _given(rows, name)
        if cells.has_binary(next(given, None)) and all(map(cells.has_binary, given)):
            raise BadRequest(not_text(name), code="binary_column", param="prompt")


def _given(rows: list[Cells], name: str) -> Iterator[object]:
    for row in rows:
        with suppress(BadRow):
            value = lookup(row, name, {})
            if value is not ABSENT and value is not None:
                yield value


def _fixed_fields(options: JobOptions, wording: Wording) -> Body:
    """All of a row's request but its prompt."""
    ours = {confidence.FIELD: options.scored, thinking.FIELD: options.thinks, opening.FIELD: wording.opening}
    ours[filling.FIELD] = True if options.instruct and options.schema is not None else None
    given = {name: value for name, value in ours.items() if value is not None}
    return {"model": options.model, **options.row_params, **_constraint(options), **given}


def _constraint(options: JobOptions) -> Body:
    if options.choices:
        return {"structured_outputs": {"choice": options.labels}}
    if options.schema is not None:
        described = {"name": "answer", "schema": enforceable(options.schema)}
        return {"response_format": {"type": "json_schema", "json_schema": described}}
    return {}


def _lacks(row: Cells, name: str, indexes: dict[int, Columns]) -> bool:
    try:
        return lookup(row, name, indexes) is ABSENT
    except BadRow:
        return False  # The name is ambiguous, so the row has at least two such fields.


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
