"""A model's tokenizer."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from headrace.formats.checkpoints import checkpoint
from headrace.jobs.endpoints import Body, Endpoint
from headrace.jobs.prompts.chat_template import ChatTemplate, text_of
from headrace.jobs.prompts.encoder import Encoder
from headrace.jobs.prompts.score_template import ScoreTemplate

if TYPE_CHECKING:
    import tokenizers

CHARACTERS_A_TOKEN = 6
# A window's last tokens may differ from the whole text's, so a window has this many extra.
_MARGIN_TOKENS = 8


class Tokenizer:
    def __init__(
        self,
        backend: "tokenizers.Tokenizer",
        chat: ChatTemplate | None = None,
        context: int | None = None,
        pair: ScoreTemplate | None = None,
    ) -> None:
        """`context` is the context length that the model's files state. `pair` is a reranker's template."""
        backend.no_truncation()
        backend.no_padding()
        self.chat = chat
        self.context = context
        self._pair = pair
        self._backend = backend

    def texts_of(self, endpoint: Endpoint, body: Body) -> list[str]:
        """What the model reads for a table's request, after any template of its own: one text, or a pair."""
        if endpoint.is_chat and self.chat:
            return [self.chat.render(body)]
        messages = endpoint.as_messages(body)
        if self._pair and messages[0]["role"] == "query":
            return [self._pair.render(messages, body)]
        return list(map(text_of, messages))

    def of_prompts(self, endpoint: Endpoint, prompts: Sequence[Sequence[str]]) -> list[list[int]]:
        """The token ids of prompts that `texts_of` gave."""
        return self.of_chats([texts[0] for texts in prompts]) if endpoint.is_chat else self.of_texts(prompts)

    def of_chats(self, texts: Sequence[str]) -> list[list[int]]:
        """The token ids of texts that the chat template has rendered."""
        return self._chats.encode([_readable(text) for text in texts])

    @cached_property
    def _chats(self) -> Encoder:
        return Encoder(self._backend, add_special_tokens=False, sample=self.chat.sample if self.chat else "")

    def of_texts(self, rows: Sequence[Sequence[str]]) -> list[list[int]]:
        """The token ids of each row, which is one text or a pair."""
        given = [tuple(map(_readable, texts)) if len(texts) > 1 else _readable(texts[0]) for texts in rows]
        return [encoding.ids for encoding in self._backend.encode_batch_fast(given)]

    def first(self, text: str, tokens: int) -> str:
        """The longest start of `text` that has at most this many tokens."""
        return next(self.pieces(text, tokens, 0))

    def pieces(self, text: str, tokens: int, overlap: int) -> Iterator[str]:
        """Split a text, losing no character. Each piece repeats the last `overlap` tokens of the piece before."""
        return (text[start:end] for start, end in self.spans(text, tokens, overlap))

    def spans(self, text: str, tokens: int, overlap: int, start: int = 0) -> Iterator[tuple[int, int]]:
        """Where each piece starts and ends, from the piece at `start` on."""
        # No token is shorter than a byte, though a space may be put in front.
        is_short = len(text) < tokens and len(_readable(text).encode()) < tokens
        while not is_short:
            starts = self._token_starts(text, start, tokens)
            if len(starts) <= tokens:
                break
            checkpoint()
            kept = self._fitting(text, start, starts, tokens)
            # One character may have more tokens than are allowed.
            yield start, start + max(starts[kept], 1)
            start += max(starts[max(kept - overlap, 1)], 1)
            if start == len(text):
                return
        yield start, len(text)

    def _token_starts(self, text: str, start: int, tokens: int) -> list[int]:
        """The offsets from `start` of more than `tokens` tokens, or of all that are left. Little more is tokenized."""
        width = (tokens + _MARGIN_TOKENS) * CHARACTERS_A_TOKEN
        while True:
            offsets = self._encode(text[start : start + width]).offsets
            if len(offsets) > tokens + _MARGIN_TOKENS or start + width >= len(text):
                return [begin for begin, _ in offsets]
            width *= 2

    def _fitting(self, text: str, start: int, starts: list[int], tokens: int) -> int:
        """The token to cut before. A word that is cut may be tokenized differently, into more tokens."""
        kept = tokens
        while kept > 1 and len(self._encode(text[start : start + starts[kept]])) > tokens:
            kept -= 1
        return kept

    def _encode(self, text: str) -> "tokenizers.Encoding":
        return self._backend.encode(_readable(text), add_special_tokens=False)


def _readable(text: str) -> str:
    """A lone surrogate becomes one question mark, so that every character keeps its place."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()
