"""Answers a row that has `choices` in as few steps as it can.

A grammar would write the whole label and then its end. Here the row is one of vLLM's streaming-input
sessions: each turn adds any forced tokens and samples one that is allowed, until one label is left.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Protocol

from headrace.jobs.endpoints import Body, confidence
from headrace.workers.engines.vllm.shortcuts.label_grammar import LabelGrammar, Vocabulary

if TYPE_CHECKING:
    from headrace.workers.engines.vllm.compat import Outputs, RequestOutput

# Any other field (samples, seeds, penalties, logprobs, tools) acts across steps, and is left to the grammar.
_FIELDS = {"model", "messages", "structured_outputs", "chat_template_kwargs", "max_tokens", "max_completion_tokens"}
_FIELDS |= {"temperature", "top_p", "top_k", "min_p", "guided_choice", "vllm_xargs", confidence.FIELD}


def plain_choices(body: Body) -> tuple[str, ...] | None:
    """A chat request's labels, if they are all that it constrains."""
    constraint = body.get("structured_outputs")
    if not isinstance(constraint, dict) or constraint.keys() != {"choice"} or not _FIELDS.issuperset(body):
        return None
    labels = constraint["choice"]
    usable = isinstance(labels, list) and labels and all(isinstance(label, str) and label for label in labels)
    return tuple(labels) if usable else None


class Sampler(Protocol):
    """Samples one row's tokens, each from a list of allowed tokens."""

    async def once(self, prompt: list[int], allowed: list[int]) -> RequestOutput: ...

    def session(self, turns: AsyncIterator[tuple[list[int], list[int]]]) -> Outputs:
        """Each turn has the tokens to append, and the tokens that are allowed next."""


class Answer:
    """One row's answer so far. An answer that ends with no `label` ran into its token cap."""

    def __init__(self, grammar: LabelGrammar, cap: int) -> None:
        self.turn = grammar.after(b"")
        self.label = self.turn.label
        self.written = 0
        self.first_output: RequestOutput | None = None
        self._grammar = grammar
        self._cap = cap

    @property
    def text(self) -> str:
        return self.label or self.turn.text.decode("utf-8", "replace")

    @property
    def ended(self) -> bool:
        return self.label is not None or self.written + len(self.turn.forced) >= self._cap

    def take(self, output: RequestOutput) -> int:
        """Move past a turn's token, and return it."""
        (sample,) = output.outputs
        if not sample.token_ids:
            raise RuntimeError(f"The turn ended with {sample.finish_reason}.")
        token: int = sample.token_ids[-1]
        self.first_output = self.first_output or output
        self.written += len(self.turn.forced) + 1
        text = self.turn.options[token]
        if text is None:
            self.label = self.turn.text.decode()
        else:
            self.turn = self._grammar.after(text)
            self.label = self.turn.label
        return token


class LabelDecoder:
    def __init__(self, vocabulary: Vocabulary, cache_tokens: int, block_tokens: int, most_options: int) -> None:
        """`most_options` is the engine's limit on a request's allowed tokens."""
        self.grammar_of = lru_cache(16)(lambda labels: LabelGrammar(labels, vocabulary))
        # This is decided up front, since a sampled row that gave up midway and began again would be biased.
        self.takes = lru_cache(16)(lambda labels: self.grammar_of(labels).fits_options(most_options))
        self._cache_tokens = self._free_tokens = cache_tokens - block_tokens
        self._block_tokens = block_tokens
        self._freed = asyncio.Event()
        self._queue = asyncio.Lock()

    @asynccontextmanager
    async def _reserve_cache(self, tokens: int) -> AsyncIterator[None]:
        # vLLM cannot evict a session between its turns, so sessions that filled the cache would deadlock.
        tokens += -tokens % self._block_tokens
        async with self._queue:
            while self._free_tokens < min(tokens, self._cache_tokens):
                self._freed.clear()
                await self._freed.wait()
            self._free_tokens -= tokens
        try:
            yield
        finally:
            self._free_tokens += tokens
            self._freed.set()

    async def decode(self, grammar: LabelGrammar, prompt: list[int], sampler: Sampler, cap: int) -> Answer:
        answer = Answer(grammar, cap)
        if answer.label is not None:
            return answer
        opening = [*prompt, *answer.turn.forced]
        if answer.turn.last:
            # A session costs twice as much to open and close.
            answer.take(await sampler.once(opening, list(answer.turn.options)))
            return answer
        async with self._reserve_cache(grammar.tokens_needed(prompt)):
            await _take_turns(answer, opening, sampler)
        return answer


async def _take_turns(answer: Answer, opening: list[int], sampler: Sampler) -> None:
    additions: asyncio.Queue[list[int]] = asyncio.Queue()
    additions.put_nowait(opening)

    async def turns() -> AsyncIterator[tuple[list[int], list[int]]]:
        while True:
            tokens = await additions.get()
            yield tokens, list(answer.turn.options)

    # Closing the outputs ends the session.
    async with aclosing(sampler.session(turns())) as outputs:
        async for output in outputs:
            token = answer.take(output)
            if answer.ended:
                return
            additions.put_nowait([token, *answer.turn.forced])
