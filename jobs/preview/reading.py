"""Shows what a table job would do, and runs nothing."""

import random
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypedDict

from headrace.base.errors import BadRow
from headrace.base.settings import MIB, Settings
from headrace.formats.source import Source
from headrace.formats.tables.columns import free_name
from headrace.formats.tables.reading import read_table
from headrace.formats.tables.sampling import SAMPLED_FROM, sampled
from headrace.formats.tables.table import Table, no_rows
from headrace.jobs.endpoints import Body, media
from headrace.jobs.options import JobOptions
from headrace.jobs.preview.agreement import AgreementPreview, agreement_preview
from headrace.jobs.preview.counting import TokenCounter, TokenEstimate
from headrace.jobs.preview.forecast import Forecast, History, forecast
from headrace.jobs.preview.marking import Added, additions
from headrace.jobs.preview.scanning import Scan
from headrace.jobs.prompts.chat_template import text_of
from headrace.jobs.prompts.chunking import NUMBERED_IN
from headrace.jobs.prompts.fitting import Fitter, how_to_cut
from headrace.jobs.prompts.prefixes import Prefixes
from headrace.jobs.prompts.prompter import Cells, Prompter, PromptModel
from headrace.jobs.prompts.tokenizer import Tokenizer
from headrace.jobs.quality.gold_rows import SEARCHED, GoldRows
from headrace.jobs.quality.review_gold import review_warnings, with_review_gold
from headrace.jobs.tables.planning import batches_for, chunker_for, gold_ids_for, report

_SHOWN_ROWS = 5
# A few rows can make very long prompts. Past this much text, no more are shown, and the deadline applies mid-batch.
_ENOUGH_CHARACTERS = 4 * MIB
# Tokenizing is far slower than rendering, so it has a lower limit. The limit also applies to one cell's pieces.
_ENOUGH_TO_TOKENIZE = MIB // 4
_ENOUGH_PIECES = 1000
# Short prompts may finish their batch after the deadline, but a template can be slow though it prints little.
_GRACE_SECONDS = 1
# In the second half of the time, one row in this many is counted, since a file's end may be unlike its start.
_THINNING = 32


class TokenizerInfo(NamedTuple):
    """A model's tokenizer and context length, where known. `doubt` says why its tokens cannot be counted."""

    tokenizer: Tokenizer | None = None
    context: int | None = None
    doubt: str | None = "No model was named."
    prefixes: Prefixes = Prefixes()
    labels: Sequence[str] = ()


class ShownPrompt(TypedDict):
    row: int
    messages: list[Body] | None
    # What Headrace added to each of the messages.
    added: list[Added]
    truncated: bool
    error: str | None


class Estimate(TokenEstimate, Forecast):
    rows: int
    rows_exact: bool
    rows_counted: int
    max_output_tokens: int | None
    context_tokens: int | None
    tokens_note: str | None


class Preview(TypedDict):
    detected: dict[str, object]
    columns: dict[str, str]
    output_columns: dict[str, str]
    warnings: list[str]
    prompts: list[ShownPrompt]
    # How the job switches a model that can think. None leaves it to the model.
    think: bool | None
    estimate: Estimate
    agreement: AgreementPreview | None


def preview(
    given: Sequence[Source] | Table,
    options: JobOptions,
    settings: Settings,
    seconds: float,
    model: TokenizerInfo | None = None,
    history: History | None = None,
) -> dict[str, Any]:
    """Read for about `seconds`, and return a Preview: what was detected, the first prompts, and an estimate."""
    if not isinstance(given, Table):
        given = read_table(given, options.columns(), options.read, settings, until=time.monotonic() + seconds)
    table = with_review_gold(given, options)
    return dict(_Previewer(table, options, settings, model or TokenizerInfo(), seconds).read(history or History()))


class _Previewer:
    def __init__(
        self, table: Table, options: JobOptions, settings: Settings, model: TokenizerInfo, seconds: float
    ) -> None:
        self._halfway = time.monotonic() + seconds / 2
        self._deadline = self._halfway + seconds / 2
        # Chosen rows can be counted only after the scan, which therefore gets half of the time.
        chooses_rows = options.sample or options.gold_only
        self._scan = Scan(table, options.limit, self._halfway if chooses_rows else self._deadline)
        table = self._scan.table
        prompting = PromptModel(model.tokenizer, model.prefixes, labels=model.labels)
        self._gold = gold_ids_for(options, table, prompting)
        self._gold_rows = GoldRows(table, options, model.labels) if options.gold_only else None
        if self._gold_rows:
            table = self._gold_rows.table
        if options.sample:
            table = sampled(table, options.sample, options.seed, settings.scratch_dir)
        self._table = table
        self._options = options
        self._model = model
        if model.tokenizer and options.fits_context:
            prompting = prompting._replace(fitter=Fitter(options, settings, model.tokenizer, model.context))
        self._prompter = Prompter(options, table, settings.max_line_bytes, prompting, also=options.gold_columns)
        self._chunker = chunker_for(options, table, prompting)
        tokenizer, context = (None, None) if model.doubt else (model.tokenizer, model.context)
        self._counter = TokenCounter(options, tokenizer, context)
        self._enough = _ENOUGH_TO_TOKENIZE if model.tokenizer else _ENOUGH_CHARACTERS
        self._shown: list[ShownPrompt] = []
        self._own_texts: list[str] = []
        self._characters = 0
        # The input rows that were counted, and those that the counted rows stand for.
        self._counted = self._covered = 0
        # The job's rows that the covered rows make. With `chunk`, an input row makes several.
        self._made = 0.0
        self._are_pieces_guessed = bool(options.chunk and not self._chunker)

    def read(self, history: History) -> Preview:
        if self._chunker:
            self._chunker.check(self._table)
        self._read_rows()
        if not self._scan.rows_read:
            raise no_rows()
        if self._gold_rows:
            self._gold_rows.check(has_every_row=self._scan.has_every_row)
        has_every_row = self._scan.has_every_row and self._counted == self._given_rows()
        if has_every_row:
            self._prompter.check_all_seen()
        if self._chunker:
            self._table.detected[NUMBERED_IN] = free_name("chunk", self._prompter.columns())
        unread_rows = [] if self._scan.has_every_row else list(self._unread_rows_warnings())
        found = report(self._table, self._options, self._prompter, self._model.prefixes)
        if self._gold:
            found.warnings += self._gold.check(found.columns, has_every_row=has_every_row)
        found.warnings += [*review_warnings(self._options), *unread_rows]
        estimate = self._estimate(history)
        if estimate["rows_too_long"]:
            too_long = (
                f"Some rows ({estimate['rows_too_long']:,}) will fail, since their prompts do not fit the "
                f"model's context of {estimate['context_tokens']:,} tokens. The longest prompt has "
                f"{estimate['longest_prompt_tokens']:,}."
            )
            found.warnings.append(" ".join(filter(None, [too_long, how_to_cut(self._options)])))
        return {
            "detected": found.detected or {},
            "columns": found.columns,
            "output_columns": found.output_columns,
            "warnings": found.warnings,
            "prompts": self._shown,
            "think": self._options.thinks,
            "estimate": estimate,
            "agreement": agreement_preview(self._options, estimate["rows"], self._own_texts),
        }

    def _unread_rows_warnings(self) -> Iterator[str]:
        drawn_from, searched = (self._table.detected.pop(key, 0) for key in (SAMPLED_FROM, SEARCHED))
        if self._gold_rows:
            yield (
                f"The preview looked for gold in only the first {searched:,} rows, to save time. The job looks in all "
                "of them, so it may run more or fewer rows than this says."
            )
        elif self._options.sample:
            yield (
                f"The preview drew its sample from the first {drawn_from:,} rows, to save time. The job draws from "
                "all of them, so it may run other rows than these."
            )

    def _given_rows(self) -> int:
        """The input rows that the job runs."""
        total = self._scan.total_rows()
        if self._gold_rows:
            total = round(total * self._gold_rows.share)
        return min(total, self._options.sample or total)

    def _read_rows(self) -> None:
        draw = random.Random(0).random
        # A workbook's limits apply to the job's own rows: not to a whole text, nor to a row that it may not draw.
        has_other_rows = self._options.chunk or self._options.sample
        for batch in self._table.batches if has_other_rows else batches_for(self._options, self._table):
            if self._counted and time.monotonic() > self._deadline:
                return
            for row in self._prompter.rows(batch):
                now = time.monotonic()
                is_hurried = self._characters > self._enough and now > self._halfway
                if self._counted and now > self._deadline + (0 if is_hurried else _GRACE_SECONDS):
                    break
                if self._gold:
                    self._gold.of(row)
                if not is_hurried:
                    self._count_row(row, 1)
                elif draw() * _THINNING < 1:
                    self._count_row(row, _THINNING)

    def _count_row(self, row: Cells, weight: int) -> None:
        self._counted += 1
        self._covered += weight
        pieces, scale = self._pieces(row)
        for piece in pieces:
            self._made += weight * scale
            is_shown = len(self._shown) < _SHOWN_ROWS and self._characters <= _ENOUGH_CHARACTERS and weight == 1
            prompt = self._render(piece, weight * scale)
            if is_shown:
                prompt["added"] = additions(prompt["messages"] or [], self._options, self._model.prefixes)
                if self._options.images:
                    media.abridge(prompt["messages"])
                if self._options.agreement:
                    self._own_texts.append(self._prompter.own_text(piece))
                self._shown.append(prompt)

    def _pieces(self, row: Cells) -> tuple[Iterable[Cells], float]:
        """The first of the job's rows that an input row makes, and how many rows each of them stands for."""
        column = self._chunker.column_in(row) if self._chunker else None
        text = row[column] if column else None
        if not (self._chunker and column and text and isinstance(text, str)):
            return [row], 1
        pieces, scale = self._chunker.sample(text, _ENOUGH_PIECES, _ENOUGH_TO_TOKENIZE)
        self._are_pieces_guessed |= scale != 1
        return (row | {column: piece} for piece in pieces), scale

    def _render(self, row: Cells, weight: float) -> ShownPrompt:
        prompt = ShownPrompt(row=len(self._shown) + 1, messages=None, added=[], truncated=False, error=None)
        if not self._options.names():
            return prompt
        try:
            body, truncated = self._prompter.body(row)
        except BadRow as error:
            return prompt | {"error": error.message}
        messages = self._options.endpoint.as_messages(body)
        self._characters += sum(len(text_of(message)) for message in messages)
        self._counter.add(body, weight)
        return prompt | {"messages": messages, "truncated": truncated}

    def _estimate(self, history: History) -> Estimate:
        options, given = self._options, self._given_rows()
        is_sample_full = bool(options.sample and options.sample <= self._scan.rows_read and not options.gold_only)
        has_every_row = self._scan.has_every_row or (is_sample_full and not options.chunk)
        scale = given / max(self._covered, 1)
        rows = round(self._made * scale)
        tokens = self._counter.estimate(scale)
        has_every_piece = not self._are_pieces_guessed and (not options.chunk or self._counted == given)
        return {
            "rows": rows,
            "rows_exact": has_every_row and has_every_piece,
            "rows_counted": self._counted,
            **tokens,
            "max_output_tokens": _most_written(options, rows),
            "context_tokens": self._model.context,
            "tokens_note": self._tokens_note(given),
            **forecast(options, rows, tokens, history),
        }

    def _tokens_note(self, given: int) -> str | None:
        if not self._options.names():
            return None
        if self._model.doubt:
            return f"Tokens are guessed from bytes. {self._model.doubt}"
        notes = []
        if self._counted < given:
            notes.append(f"Tokens are scaled up from {self._counted:,} rows.")
        if self._options.images:
            notes.append("The images' tokens are left out.")
        return " ".join(notes) or None


def _most_written(options: JobOptions, rows: int) -> int | None:
    if not options.endpoint.cap_fields:
        return 0
    cap: int | None = options.endpoint.token_cap(options.params)
    # Label scoring writes a token wherever the labels diverge, which is fewer times than there are labels.
    scoring = 0
    if isinstance(options.scored, list):
        scoring = sum(len(values) - 1 for _, values in options.scored) * options.samples
    elif options.choices and (options.scored or options.instruct):
        scoring = len(options.choices) - 1
    return cap and (cap * options.samples + scoring) * rows
