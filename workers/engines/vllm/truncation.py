"""Cuts a pooling model's prompt inside its texts, so that the special tokens and the template around them stay.

The model's vector or score is read from those tokens. vLLM slices the whole prompt when a request has a
`truncation_side`, or when a reranker has a template.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from headrace.jobs.endpoints import Body

if TYPE_CHECKING:
    from headrace.workers.engines.vllm.compat import TokenizeParams

# Two texts that share no token. What both of their prompts have is not part of the text.
_PROBES = ("a", "1")

# Gives the token ids of the prompt for one text, or for a query and a document.
Encode = Callable[[Sequence[str]], list[int]]
# Turns one prompt of a request, with its `tok_params`, into the engine's input.
Render = Callable[..., Awaitable[object]]


def keeping_special_tokens(processor: Any, render: Render, *, has_template: bool) -> Render:
    """Wraps `render`, a method of one of vLLM's pooling processors."""

    async def cutting(asked: Body, *args: object) -> object:
        params = asked["tok_params"]
        # With no side, the tokenizer makes the cut, and keeps its own special tokens.
        if params.truncate_prompt_tokens and (params.truncation_side or has_template):
            match asked:
                case {"data_1": str(), "data_2": str()}:
                    return await asyncio.to_thread(_render_pair, processor, asked)
                case {"prompts": {"prompt": str(text), **media}} if params.truncation_side and not media:
                    tokens = await asyncio.to_thread(_cut_text, processor, text, params)
                    asked = asked | {"prompts": {"prompt_token_ids": tokens}}
        return await render(asked, *args)

    return cutting


def _cut_text(processor: Any, text: str, params: "TokenizeParams") -> list[int]:
    tokenizer = processor.renderer.tokenizer
    text = params.apply_pre_tokenization(tokenizer, {"prompt": text})["prompt"]

    def encode(texts: Sequence[str]) -> list[int]:
        return list(tokenizer.encode(texts[0], add_special_tokens=params.add_special_tokens))

    tokens = encode([text])
    return [
        tokens[position] for position in kept_positions(tokens, [text], encode, _limit(params), params.truncation_side)
    ]


def _render_pair(processor: Any, asked: Body) -> object:
    """vLLM renders the pair as usual, with a copy of its processor that cuts the prompt as soon as it is tokenized."""
    side = asked["tok_params"].truncation_side or "right"
    # Given a side, vLLM tokenizes the whole pair.
    params = replace(asked["tok_params"], truncation_side=side)
    # Some models have tokens appended after the cut.
    limit = _limit(params) - getattr(processor, "num_post_process_tokens", 0)

    def cut_prompt(data_1: str, data_2: str, **options: object) -> tuple[str, dict[str, list[int]]]:
        def encode(texts: Sequence[str]) -> list[int]:
            return list(processor.get_score_prompt(*texts, **options)[1]["prompt_token_ids"])

        text, prompt = processor.get_score_prompt(data_1, data_2, **options)
        kept = kept_positions(prompt["prompt_token_ids"], [data_1, data_2], encode, limit, side)
        # The prompt has the token ids, and for some models their types.
        return text, {name: [values[position] for position in kept] for name, values in prompt.items()}

    cutting = copy(processor)
    cutting.get_score_prompt = cut_prompt
    return cutting.render(asked | {"tok_params": params})


def _limit(params: "TokenizeParams") -> int:
    limit = params.max_input_tokens if params.truncate_prompt_tokens < 0 else params.truncate_prompt_tokens
    return sys.maxsize if limit is None else int(limit)


def kept_positions(tokens: list[int], texts: Sequence[str], encode: Encode, limit: int, side: str) -> list[int]:
    """The positions to keep of `tokens`, the prompt for `texts`. The longer text is cut first."""
    if len(tokens) <= limit:
        return list(range(len(tokens)))
    spans = sorted((_span(tokens, texts, index, encode) for index in range(len(texts))), key=len)
    frame = len(tokens) - sum(map(len, spans))
    room = limit - frame
    if room < len(spans):
        raise ValueError(
            f"truncate_prompt_tokens is {limit}, which leaves no room for text: the model's special tokens and "
            f"template take {frame}."
        )
    dropped: set[int] = set()
    for done, span in enumerate(spans):
        keep = min(len(span), room // (len(spans) - done))
        room -= keep
        dropped.update(span[: len(span) - keep] if side == "left" else span[keep:])
    return [position for position in range(len(tokens)) if position not in dropped]


def _span(tokens: list[int], texts: Sequence[str], index: int, encode: Encode) -> range:
    """Where one of the texts is in the prompt."""
    prompts = [tokens, *(encode([*texts[:index], probe, *texts[index + 1 :]]) for probe in _PROBES)]
    return range(_shared_start(prompts), len(tokens) - _shared_start([prompt[::-1] for prompt in prompts]))


def _shared_start(prompts: list[list[int]]) -> int:
    return len(list(takewhile(lambda ids: len(set(ids)) == 1, zip(*prompts, strict=False))))
