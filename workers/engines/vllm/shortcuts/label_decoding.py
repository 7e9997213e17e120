"""Answers a row that has `choices` in as few steps as it can.

A grammar would write the whole label and then its end. Here the row is one of vLLM's streaming-input
sessions: each turn adds any forced tokens and samples one that is allowed, until one label is left.
"""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import lru_cache
from typing import Any, Protocol

from headrace.jobs.endpoints import Body, confidence
from headrace.workers.engines.vllm.shortcuts.label_grammar import Choices, Vocabulary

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
    """Samples one token among some, for one row. Both give vLLM's outputs."""

    def once(self, prompt: list[int], among: list[int]) -> Any: ...

    def session(self, turns: AsyncIterator[tuple[list[int], list[int]]]) -> Any:
        """Each turn has the tokens to add, and those to sample among."""


class Answer:
    """A row's way through its labels. With no `label` at the end, it ran into its cap."""

    def __init__(self, choices: Choices, cap: int) -> None:
        self.turn = choices.after(b"")
        self.label = self.turn.label
        self.written = 0
        self.first_output: Any = None
        self._choices = choices
        self._cap = cap

    @property
    def text(self) -> str:
        return self.label or self.turn.text.decode("utf-8", "replace")

    @property
    def ended(self) -> bool:
        return self.label is not None or self.written + len(self.turn.forced) >= self._cap

    def take(self, output: Any) -> int:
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
            self.turn = self._choices.after(text)
            self.label = self.turn.label
        return token


class Chooser:
    def __init__(
        self, vocabulary: Vocabulary, cache_tokens: int, block_tokens: int, most_options: int = sys.maxsize
    ) -> None:
        """`most_options` is how many tokens the engine can be told to sample among."""
        self._choices = lru_cache(16)(lambda labels: Choices(labels, vocabulary))
        self._fits = lru_cache(16)(lambda labels: self._choices(labels).fits(most_options))
        self._cache_tokens = self._free_tokens = cache_tokens - block_tokens
        self._block_tokens = block_tokens
        self._freed = asyncio.Event()
        self._line = asyncio.Lock()

    def takes(self, labels: tuple[str, ...]) -> bool:
        """Decided for the whole list: a sampled row that gave up midway and began again would favour other labels."""
        return self._fits(labels)

    def are_within(self, labels: tuple[str, ...], cap: int) -> bool:
        """If not, a grammar would cut off a label that is given whole here."""
        return self._choices(labels).are_within(cap)

    def room_needed(self, labels: tuple[str, ...], prompt: list[int]) -> int:
        return len(prompt) + self._choices(labels).longest + 1

    @asynccontextmanager
    async def _room(self, tokens: int) -> AsyncIterator[None]:
        # vLLM cannot evict a session between its turns, so sessions that filled the cache would deadlock.
        tokens += -tokens % self._block_tokens
        async with self._line:
            while self._free_tokens < min(tokens, self._cache_tokens):
                self._freed.clear()
                await self._freed.wait()
            self._free_tokens -= tokens
        try:
            yield
        finally:
            self._free_tokens += tokens
            self._freed.set()

    async def choose(self, labels: tuple[str, ...], prompt: list[int], sampler: Sampler, cap: int) -> Answer:
        answer = Answer(self._choices(labels), cap)
        if answer.label is not None:
            return answer
        opening = [*prompt, *answer.turn.forced]
        if answer.turn.last:
            # A session costs twice as much to open and close.
            async for output in sampler.once(opening, list(answer.turn.options)):
                answer.take(output)
            return answer
        async with self._room(self.room_needed(labels, prompt)):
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
