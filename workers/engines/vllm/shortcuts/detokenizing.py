"""Token ids to text for many rows at once, with the results that one row at a time would get."""

from collections.abc import Sequence

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

# How a token is spelled depends on what precedes it, as with a leading space.
_CONTEXT_TOKENS = 8
_BROKEN_CHARACTER = "\ufffd"


def decode(backend: Tokenizer, answers: Sequence[tuple[list[int], Sequence[int]]]) -> list[str]:
    """Each answer is a prompt and the tokens that follow it. Returns the text of those tokens, less special ones."""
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


def _streamed(backend: Tokenizer, prompt: list[int], tokens: Sequence[int]) -> str:
    """Decode a token at a time, as vLLM does. That holds back an unfinished character."""
    stream = DecodeStream(ids=prompt, skip_special_tokens=True)
    return "".join(stream.step(backend, token) or "" for token in tokens)
