"""Counts the tokens of a sample of a job's requests."""

from array import array
from bisect import bisect_left
from itertools import pairwise
from typing import Any, NamedTuple

from headrace.formats.tables import cells
from headrace.jobs.endpoints import Body
from headrace.jobs.endpoints.usage import BYTES_PER_TOKEN
from headrace.jobs.options import JobOptions
from headrace.jobs.prompts.chat_template import text_of
from headrace.jobs.prompts.tokenizer import Tokenizer

_TOKENS_PER_MESSAGE = 5
_GROUP_ROWS = 64
# Tokenizing takes a hundred times a text's memory, so a longer one is scaled up from this much of it.
_MOST_CHARACTERS = 2**20
_MOST_KEPT_TOKENS = 4 * 2**20
_ID_BYTES = array("I").itemsize


class _Prompt(NamedTuple):
    """It stands for `weight` rows. The whole of it is `scale` times its `texts`."""

    texts: list[str]
    weight: float
    scale: float


class Count:
    def __init__(self, spec: JobOptions, tokenizer: Tokenizer | None, context: int | None) -> None:
        """With no tokenizer, it goes by bytes."""
        self.rows = self.tokens = self.too_long = 0.0
        self.longest = 0
        self._endpoint = spec.endpoint
        self._tokenizer = tokenizer
        self._folds = spec.endpoint.has_one_answer(spec.params)
        # vLLM shortens an answer to fit, down to one token.
        self._room = context and context - bool(spec.endpoint.cap_fields)
        self._cut_at = spec.params.get("truncate_prompt_tokens")
        if self._cut_at == -1:
            self._cut_at = self._room
        self._waiting: list[_Prompt] = []
        self._waiting_characters = 0
        self._kept: list[bytes] = []
        self._kept_tokens = 0

    def add(self, body: Body, weight: float) -> None:
        messages = self._endpoint.as_messages(body)
        if self._tokenizer is None:
            sizes = (len(cells.as_json(text_of(message))) // BYTES_PER_TOKEN for message in messages)
            self._count(sum(sizes) + _TOKENS_PER_MESSAGE * len(messages), weight)
            return
        if self._endpoint.is_chat and self._tokenizer.chat:
            texts = [self._tokenizer.chat.render(body)]
        else:
            texts = list(map(text_of, messages))
        read = [text[:_MOST_CHARACTERS] for text in texts]
        self._waiting.append(_Prompt(read, weight, max(sum(map(len, texts)), 1) / max(sum(map(len, read)), 1)))
        self._waiting_characters += sum(map(len, read))
        if len(self._waiting) == _GROUP_ROWS or self._waiting_characters >= _MOST_CHARACTERS:
            self._tokenize()

    def _tokenize(self) -> None:
        prompts, self._waiting, self._waiting_characters = self._waiting, [], 0
        if not (prompts and self._tokenizer):
            return
        if self._endpoint.is_chat:
            encoded = self._tokenizer.of_chats([prompt.texts[0] for prompt in prompts])
        else:
            encoded = self._tokenizer.of_texts([prompt.texts for prompt in prompts])
        for prompt, ids in zip(prompts, encoded, strict=True):
            runs = self._count(round(len(ids) * prompt.scale), prompt.weight)
            if runs and self._kept_tokens < _MOST_KEPT_TOKENS:
                self._kept.append(array("I", ids).tobytes())
                self._kept_tokens += len(ids)

    def _count(self, tokens: int, weight: float) -> bool:
        """Whether the row would run."""
        self.longest = max(self.longest, tokens)
        tokens = min(tokens, self._cut_at or tokens)
        if self._room is not None and tokens > self._room:
            self.too_long += weight
            return False
        self.rows += weight
        self.tokens += tokens * weight
        return True

    def figures(self, scale: float) -> dict[str, Any]:
        """For a job that is `scale` times what was added. Tokens are those of the rows that fit."""
        self._tokenize()
        distinct = len(set(self._kept)) / len(self._kept) if self._folds and self._kept else 1
        return {
            "input_tokens": round(self.tokens * scale),
            "unshared_input_tokens": round(self.tokens * scale * self._unshared()),
            "rows_to_run": round(self.rows * scale * distinct),
            "rows_too_long": None if self._room is None else round(self.too_long * scale),
            "longest_prompt_tokens": self.longest,
        }

    def _unshared(self) -> float:
        """The share of tokens that are left when each prefix is computed once."""
        if not self._kept_tokens:
            return 1
        shared = sum(_shared_tokens(one, other) for one, other in pairwise(sorted(self._kept)))
        return 1 - shared / self._kept_tokens


def _shared_tokens(one: bytes, other: bytes) -> int:
    ends = range(_ID_BYTES, len(one) + 1, _ID_BYTES)
    return bisect_left(ends, True, key=lambda end: one[:end] != other[:end])
