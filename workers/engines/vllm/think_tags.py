"""A reasoning parser for any model that thinks between two tags, such as `<think>` and `</think>`.

vLLM's parsers for these tags take a reply with no closing tag for all thinking. So the answer is lost wherever the
model does not think, as when a system prompt says `/no_think`. This parser goes by what the prompt and the reply open.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple, NoReturn

from headrace.jobs.endpoints import thinking
from headrace.workers.engines.chat_format import TAGS
from headrace.workers.engines.vllm.compat import ChatCompletionRequest, ReasoningParser, TokenizerLike

# Enough for a tag that is spelled in several tokens, and the newlines after it.
_TAIL_TOKENS = 8


class Tags(NamedTuple):
    start: str
    end: str
    # None where the closing tag is spelled in several tokens.
    end_token: int | None
    # Whether decoding leaves the tags out, as it does special tokens.
    are_skipped: bool


@cache
def tags_of(tokenizer: TokenizerLike) -> Tags:
    vocabulary = tokenizer.get_vocab()
    for start, end in TAGS:
        if end in vocabulary:
            kept = tokenizer.decode([vocabulary[end]], skip_special_tokens=True)
            return Tags(start, end, vocabulary[end], end not in kept)
    return Tags(thinking.START, thinking.END, None, False)


class ThinkTags(ReasoningParser):  # type: ignore[misc]
    """vLLM makes one for each reply, and one in its core for each request that has a constraint."""

    def __init__(self, tokenizer: TokenizerLike, *args: object, **kwargs: object) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        self._tags = tags_of(tokenizer)
        self._is_open = False
        self._has_thought = False

    @property
    def reasoning_start_str(self) -> str:
        return self._tags.start

    @property
    def reasoning_end_str(self) -> str:
        return self._tags.end

    def set_prompt_token_ids(self, prompt: Sequence[int]) -> None:
        self._is_open = self._ends_with(prompt, self._tags.start)

    def adjust_request(self, request: ChatCompletionRequest) -> ChatCompletionRequest:
        if self._tags.are_skipped:
            request.skip_special_tokens = False
        return request

    def extract_reasoning(self, text: str, request: object = None) -> tuple[str | None, str | None]:
        thought, answer = thinking.split(text, self._is_open, self._tags.start, self._tags.end)
        self._has_thought = thought is not None
        return thought, answer

    def count_reasoning_tokens(self, tokens: Sequence[int]) -> int:
        end = self._tags.end_token
        if not self._has_thought or end is None:
            return 0
        return list(tokens).index(end) if end in tokens else len(tokens)

    def is_reasoning_end(self, tokens: Sequence[int]) -> bool:
        """vLLM holds a constraint back until this is true of the prompt, or of the prompt and the reply so far."""
        return self._ends_with(tokens, self._tags.end)

    def is_reasoning_end_streaming(self, tokens: Sequence[int], latest: Iterable[int]) -> bool:
        end = self._tags.end_token
        return self.is_reasoning_end(tokens) if end is None else end in latest

    def _ends_with(self, tokens: Sequence[int], tag: str) -> bool:
        tail = [tokens[place] for place in range(max(len(tokens) - _TAIL_TOKENS, 0), len(tokens))]
        text: str = self.model_tokenizer.decode(tail, skip_special_tokens=False)
        return text.rstrip().endswith(tag)

    def extract_content_ids(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError("A batch streams no reply.")

    extract_reasoning_streaming = extract_content_ids
