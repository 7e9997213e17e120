"""Token ids to text for many rows at once, with the results that one row at a time would get."""

from collections.abc import Sequence
from typing import Any

from tokenizers.decoders import DecodeStream

# How a token is spelled depends on what precedes it, as with a leading space.
_CONTEXT_TOKENS = 8
_BROKEN_CHARACTER = "\ufffd"


def decode(backend: Any, answers: Sequence[tuple[list[int], Sequence[int]]]) -> list[str]:
    """The text of each pair of a prompt and the tokens that follow it, less any special tokens."""
    contexts = [prompt[-_CONTEXT_TOKENS:] for prompt, _ in answers]
    heads = list(map(backend.decode, contexts))
    wholes = [backend.decode([*context, *tokens]) for context, (_, tokens) in zip(contexts, answers, strict=True)]
    texts = []
    for head, whole, (prompt, tokens) in zip(heads, wholes, answers, strict=True):
        if head and whole.startswith(head) and _BROKEN_CHARACTER not in whole:
            texts.append(whole[len(head) :])
        else:
            texts.append(_streamed(backend, prompt, tokens))
    return texts


def _streamed(backend: Any, prompt: list[int], tokens: Sequence[int]) -> str:
    """A token at a time, as vLLM does, which holds back half of a character."""
    stream = DecodeStream(ids=prompt, skip_special_tokens=True)
    return "".join(stream.step(backend, token) or "" for token in tokens)
