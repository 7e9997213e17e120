"""Counts the tokens of a sample of a job's requests."""

from array import array
from itertools import pairwise
from typing import NamedTuple, TypedDict

from headrace.formats.tables import cells
from headrace.jobs.endpoints import Body
from headrace.jobs.endpoints.usage import BYTES_PER_TOKEN
from headrace.jobs.options import JobOptions
from headrace.jobs.planning.ordering import shared_blocks
from headrace.jobs.prompts.chat_template import text_of
from headrace.jobs.prompts.tokenizer import Tokenizer

_TOKENS_PER_MESSAGE = 5
_GROUP_ROWS = 64
# Tokenizing takes a hundred times a text's memory, so a longer text is estimated from this much of its start.
_MOST_CHARACTERS = 2**20
_MOST_KEPT_TOKENS = 4 * 2**20
_ID_BYTES = array("I").itemsize


class TokenEstimate(TypedDict):
    """The tokens are those of the rows that fit the model's context."""

    input_tokens: int
    # The tokens that are left when each shared prefix is computed once.
    unshared_input_tokens: int
    rows_to_run: int
    rows_too_long: int | None
    longest_prompt_tokens: int


class _Prompt(NamedTuple):
    """A prompt that stands for `weight` rows. `texts` is its start, and the whole is `scale` times as long."""

    texts: list[str]
    weight: float
    scale: float


class TokenCounter:
    def __init__(self, options: JobOptions, tokenizer: Tokenizer | None, context: int | None) -> None:
        """With no tokenizer, tokens are estimated from bytes."""
        self._rows = self._tokens = self._too_long = 0.0
        self._longest = 0
        self._endpoint = options.endpoint
        self._tokenizer = tokenizer
        self._folds = options.endpoint.has_one_answer(options.row_params)
        # vLLM shortens an answer to fit, down to one token.
        self._room = context and context - bool(options.endpoint.cap_fields)
        limit = options.params.get("truncate_prompt_tokens")
        self._cut_at = self._room if limit == -1 else limit
        self._waiting: list[_Prompt] = []
        self._waiting_characters = 0
        # The token ids of the first prompts, which show how much they share.
        self._kept: list[bytes] = []
        self._kept_tokens = 0

    def add(self, body: Body, weight: float) -> None:
        if self._tokenizer is None:
            messages = self._endpoint.as_messages(body)
            sizes = (len(cells.as_json(text_of(message))) // BYTES_PER_TOKEN for message in messages)
            self._count(sum(sizes) + _TOKENS_PER_MESSAGE * len(messages), weight)
            return
        texts = self._tokenizer.texts_of(self._endpoint, body)
        read = [text[:_MOST_CHARACTERS] for text in texts]
        self._waiting.append(_Prompt(read, weight, max(sum(map(len, texts)), 1) / max(sum(map(len, read)), 1)))
        self._waiting_characters += sum(map(len, read))
        if len(self._waiting) == _GROUP_ROWS or self._waiting_characters >= _MOST_CHARACTERS:
            self._tokenize()

    def _tokenize(self) -> None:
        prompts, self._waiting, self._waiting_characters = self._waiting, [], 0
        if not (prompts and self._tokenizer):
            return
        encoded = self._tokenizer.of_prompts(self._endpoint, [prompt.texts for prompt in prompts])
        for prompt, ids in zip(prompts, encoded, strict=True):
            runs = self._count(round(len(ids) * prompt.scale), prompt.weight)
            if runs and self._kept_tokens < _MOST_KEPT_TOKENS:
                self._kept.append(array("I", ids).tobytes())
                self._kept_tokens += len(ids)

    def _count(self, tokens: int, weight: float) -> bool:
        """Count a prompt, and return whether it fits."""
        self._longest = max(self._longest, tokens)
        tokens = min(tokens, self._cut_at or tokens)
        if self._room is not None and tokens > self._room:
            self._too_long += weight
            return False
        self._rows += weight
        self._tokens += tokens * weight
        return True

    def estimate(self, scale: float) -> TokenEstimate:
        """The figures for a job that is `scale` times as large as what was added."""
        self._tokenize()
        distinct = len(set(self._kept)) / len(self._kept) if self._folds and self._kept else 1
        return {
            "input_tokens": round(self._tokens * scale),
            "unshared_input_tokens": round(self._tokens * scale * self._unshared()),
            "rows_to_run": round(self._rows * scale * distinct),
            "rows_too_long": None if self._room is None else round(self._too_long * scale),
            "longest_prompt_tokens": self._longest,
        }

    def _unshared(self) -> float:
        if not self._kept_tokens:
            return 1
        shared = sum(shared_blocks(one, other, block=_ID_BYTES) for one, other in pairwise(sorted(self._kept)))
        return 1 - shared / self._kept_tokens
