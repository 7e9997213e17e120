"""Decodes a whole answer at once, to the text that vLLM gets a token at a time."""

from collections.abc import Sequence

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

# How a token is spelled depends on what precedes it, as with a leading space.
_CONTEXT_TOKENS = 8
_BROKEN_CHARACTER = "\ufffd"


def decode(backend: Tokenizer, prompt: list[int], tokens: Sequence[int]) -> str:
    """The text of the `tokens` that follow a prompt, less special ones."""
    context = prompt[-_CONTEXT_TOKENS:]
    head: str = backend.decode(context)
    whole: str = backend.decode([*context, *tokens])
    if head and whole.startswith(head) and _BROKEN_CHARACTER not in whole:
        return whole[len(head) :]
    # Decoding a token at a time, as vLLM does, holds back an unfinished character.
    stream = DecodeStream(ids=prompt, skip_special_tokens=True)
    return "".join(stream.step(backend, token) or "" for token in tokens)
