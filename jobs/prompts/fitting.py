"""`truncate` and `chunk` with no size, which keep as much of a column as fits the model's context."""

import json
import math
import shlex
from collections.abc import Callable

from headrace.base.errors import BadRequest, BadRow, NoTokenizer
from headrace.base.settings import Settings
from headrace.formats.tables.columns import loosely
from headrace.formats.text import utf8_size
from headrace.jobs.endpoints import Body
from headrace.jobs.options import JobOptions
from headrace.jobs.prompts.chat_template import text_of
from headrace.jobs.prompts.instructions import wording_for
from headrace.jobs.prompts.tokenizer import CHARACTERS_A_TOKEN, Tokenizer

# A cell may be tokenized differently where it meets the rest of the prompt.
_SEAM_TOKENS = 2
# Room beside the longest label, for the end token and for a template that closes a thinking block.
_LABEL_MARGIN_TOKENS = 16
_LONG_INSTRUCTION_CHARACTERS = 1000


class Fitter:
    def __init__(self, options: JobOptions, settings: Settings, tokenizer: Tokenizer, context: int | None) -> None:
        """`context` is what the model's workers report. Without it, the model's files say."""
        context = context or tokenizer.context
        if context is None:
            message = f"The context of '{options.model}' is unknown, so truncate and chunk need a size."
            raise BadRequest(f"{message} Give max_tokens.", param="truncate")
        if options.endpoint.is_chat and tokenizer.chat is None:
            message = f"The model '{options.model}' has no chat template that can be read here"
            raise NoTokenizer(f"{message}, so truncate and chunk need a size. Give max_tokens.")
        self._options = options
        self._tokenizer = tokenizer
        self.context = context
        # The most tokens of a whole prompt.
        self._room = context - self._answer_tokens(settings)
        # The tokens that the model's template and tokenizer add to the messages.
        self._frame: int | None = None
        self._templates = options.templates()
        self._has_program = any(template.program for template in self._templates.values())

    def _answer_tokens(self, settings: Settings) -> int:
        options = self._options
        if not options.endpoint.cap_fields:
            return 0
        default_cap = settings.default_cap(options.model) if options.model in settings.models else None
        cap: int | None = options.endpoint.token_cap(options.params) or default_cap
        if options.choices and not options.thinks:
            longest = max(map(len, self._tokenizer.of_texts([[label] for label in options.choices])))
            cap = min(longest + _LABEL_MARGIN_TOKENS, cap or self.context)
        # A generous cap must not leave the prompt without room.
        return min(cap, self.context // 2) if cap else self.context // 4

    def cut(self, column: str, cell: str, body_with: Callable[[str], Body]) -> tuple[Body, bool]:
        """The request with as much of the cell as fits, and whether the cell was cut. Raises BadRow."""
        # A longer cell is unlikely to fit, and may be far too long to tokenize.
        if len(cell) <= self._room * CHARACTERS_A_TOKEN:
            body = body_with(cell)
            if self._surely_fits(body) or self._count(body) <= self._room:
                return body, False
        uses = self._uses(column)
        # A condition may leave out the text around an empty cell.
        least = cell[:1] if self._has_program else ""
        rest = self._count(body_with(least))
        tokens = (self._room - rest) // uses + len(least)
        while tokens > 0:
            kept = self._tokenizer.first(cell, tokens)
            body = body_with(kept)
            excess = self._count(body) - self._room
            if excess <= 0:
                return body, len(kept) < len(cell)
            if self._has_program:
                uses = max(1, round((self._room + excess - rest) / tokens))
            tokens -= math.ceil(excess / uses)
        raise BadRow(self._no_room(column, rest), code="context_length_exceeded", param=column)

    def piece_tokens(self, column: str, blank: Body) -> int:
        """The size of a chunk, given the request with that column left empty."""
        rest = self._count(blank)
        tokens = (self._room - rest) // self._uses(column) - _SEAM_TOKENS
        if tokens < 1:
            raise BadRequest(self._no_room(column, rest), param="chunk")
        return tokens

    def _surely_fits(self, body: Body) -> bool:
        """No token is shorter than a byte, so most short rows need not be tokenized."""
        if self._options.messages:
            return False  # The frame grows with the number of messages.
        endpoint = self._options.endpoint
        if self._frame is None:
            blank = [message | {"content": ""} for message in endpoint.as_messages(body)]
            self._frame = self._count(body | endpoint.table_request(blank))
        sizes = (utf8_size(text_of(message)) + _SEAM_TOKENS for message in endpoint.as_messages(body))
        return self._frame + sum(sizes) <= self._room

    def _count(self, body: Body) -> int:
        endpoint = self._options.endpoint
        (tokens,) = self._tokenizer.of_prompts(endpoint, [self._tokenizer.texts_of(endpoint, body)])
        return len(tokens)

    def _uses(self, column: str) -> int:
        """Tags may print a column any number of times, so `cut` starts from one use, and measures the rest."""
        if self._has_program:
            return 1
        names = [loosely(name) for template in self._templates.values() for name in template.names]
        return names.count(loosely(column))

    def _no_room(self, column: str, rest: int) -> str:
        answer = f", of which {self.context - self._room:,} are for the answer" if self._room < self.context else ""
        return (
            f"The prompt has {rest:,} tokens even without {column!r}, and the model's context holds "
            f"{self.context:,}{answer}."
        )


def how_to_cut(options: JobOptions) -> str | None:
    """The advice for a prompt that is too long, if there is any."""
    advice = [_how_to_cut_cells(options)]
    if options.examples:
        advice.append("Fewer examples would leave more room.")
    if (added := len(wording_for(options).ahead)) > _LONG_INSTRUCTION_CHARACTERS:
        advice.append(f"The instruction takes {added:,} characters, and instruct: false (--no-instruct) leaves it out.")
    return " ".join(filter(None, advice)) or None


def _how_to_cut_cells(options: JobOptions) -> str | None:
    """None if the job has no column to cut, or already fits it."""
    templates = list(options.templates().values())
    names = next((template.names for template in reversed(templates) if template.names), None)
    if not names or options.audio or options.fits_context:
        return None
    column = names[0] if len(set(names)) == 1 else "COLUMN"
    field, typed = json.dumps({"column": column}, ensure_ascii=False), shlex.quote(column)
    if options.images:
        return f"To cut the text, give truncate a column and max_tokens (--truncate-tokens {typed}=TOKENS)."
    is_room_fixed = len(options.text_names()) == 1 and not any(template.program for template in templates)
    size = "" if is_room_fixed else "=TOKENS"
    return (
        f"To cut the text to fit, add truncate: {field} (--truncate {typed}). "
        f"To make a row of each piece of it, add chunk (--chunk {typed}{size})."
    )
