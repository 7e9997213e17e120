"""A reasoning parser for any model that thinks between `<think>` tags.

vLLM's parsers for these tags take a reply with no closing tag for all thinking. So the answer is lost wherever the
model does not think, as when a system prompt says `/no_think`. This parser goes by what the prompt and the reply open.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple, NoReturn

from headrace.jobs.endpoints import thinking
from headrace.workers.engines.vllm.compat import ChatCompletionRequest, ReasoningParser, TokenizerLike

# Enough for a tag that is spelled in several tokens, and the newlines after it.
_TAIL_TOKENS = 8


class Spelling(NamedTuple):
    """`end` is None where the closing tag is several tokens. Decoding usually skips a special token."""

    end: int | None
    is_special: bool


@cache
def spelling_of(tokenizer: TokenizerLike) -> Spelling:
    tokens = tokenizer.encode(thinking.END, add_special_tokens=False)
    is_special = thinking.END not in tokenizer.decode(tokens, skip_special_tokens=True)
    return Spelling(tokenizer.get_vocab().get(thinking.END), is_special)


class ThinkTags(ReasoningParser):  # type: ignore[misc]
    """vLLM makes one for each reply, and one in its core for each request that has a constraint."""

    reasoning_start_str = thinking.START
    reasoning_end_str = thinking.END
    _is_open = False
    _has_thought = False

    def set_prompt_token_ids(self, prompt: Sequence[int]) -> None:
        self._is_open = self._ends_with(prompt, thinking.START)

    def adjust_request(self, request: ChatCompletionRequest) -> ChatCompletionRequest:
        if spelling_of(self.model_tokenizer).is_special:
            request.skip_special_tokens = False
        return request

    def extract_reasoning(self, text: str, request: object = None) -> tuple[str | None, str | None]:
        thought, answer = thinking.split(text, self._is_open)
        self._has_thought = thought is not None
        return thought, answer

    def count_reasoning_tokens(self, tokens: Sequence[int]) -> int:
        end = spelling_of(self.model_tokenizer).end
        if not self._has_thought or end is None:
            return 0
        return list(tokens).index(end) if end in tokens else len(tokens)

    def is_reasoning_end(self, tokens: Sequence[int]) -> bool:
        """vLLM holds a constraint back until this is true of the prompt, or of the prompt and the reply so far."""
        return self._ends_with(tokens, thinking.END)

    def is_reasoning_end_streaming(self, tokens: Sequence[int], latest: Iterable[int]) -> bool:
        end = spelling_of(self.model_tokenizer).end
        return self.is_reasoning_end(tokens) if end is None else end in latest

    def _ends_with(self, tokens: Sequence[int], tag: str) -> bool:
        tail = [tokens[place] for place in range(max(len(tokens) - _TAIL_TOKENS, 0), len(tokens))]
        text: str = self.model_tokenizer.decode(tail, skip_special_tokens=False)
        return text.rstrip().endswith(tag)

    def extract_content_ids(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError("A batch streams no reply.")

    extract_reasoning_streaming = extract_content_ids
