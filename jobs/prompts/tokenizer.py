"""A model's tokenizer."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from headrace.formats.checkpoints import checkpoint
from headrace.jobs.prompts.encoder import Encoder

if TYPE_CHECKING:
    from headrace.jobs.prompts.chat_template import ChatTemplate

_CHARACTERS_A_TOKEN = 6
# The last tokens of a window might be other ones if it went on.
_MARGIN_TOKENS = 8


class Tokenizer:
    def __init__(self, backend: Any, chat: "ChatTemplate | None" = None, context: int | None = None) -> None:
        """`backend` is a `tokenizers.Tokenizer`. `context` is the most tokens that the model's files allow a row."""
        backend.no_truncation()
        backend.no_padding()
        self.chat = chat
        self.context = context
        self._backend = backend

    def of_chats(self, texts: Sequence[str]) -> list[list[int]]:
        """These have been through the template."""
        return self._chats.encode([_readable(text) for text in texts])

    @cached_property
    def _chats(self) -> Encoder:
        return Encoder(self._backend, add_special_tokens=False, sample=self.chat.sample if self.chat else "")

    def of_texts(self, rows: Sequence[Sequence[str]]) -> list[list[int]]:
        """Each row is one text, or a pair."""
        given = [tuple(map(_readable, texts)) if len(texts) > 1 else _readable(texts[0]) for texts in rows]
        return [encoding.ids for encoding in self._backend.encode_batch_fast(given)]

    def first(self, text: str, tokens: int) -> str:
        """As much of its start as has this many tokens."""
        return next(self.pieces(text, tokens, 0))

    def pieces(self, text: str, tokens: int, overlap: int) -> Iterator[str]:
        """At least one. Each begins with the last `overlap` tokens of the one before, and no character is left out."""
        start = 0
        # No token is shorter than a byte, though a space may be put in front.
        is_short = len(text) < tokens and len(_readable(text).encode()) < tokens
        while not is_short and len(starts := self._token_starts(text, start, tokens)) > tokens:
            checkpoint()
            kept = self._fitting(text, start, starts, tokens)
            # One character may have more tokens than are allowed.
            yield text[start : start + max(starts[kept], 1)]
            start += max(starts[max(kept - overlap, 1)], 1)
            if start == len(text):
                return
        yield text[start:]

    def _token_starts(self, text: str, start: int, tokens: int) -> list[int]:
        """Counted from `start`: of more than this many tokens, or of all that are left. It reads little further."""
        width = (tokens + _MARGIN_TOKENS) * _CHARACTERS_A_TOKEN
        while True:
            offsets = self._encode(text[start : start + width]).offsets
            if len(offsets) > tokens + _MARGIN_TOKENS or start + width >= len(text):
                return [begin for begin, _ in offsets]
            width *= 2

    def _fitting(self, text: str, start: int, starts: list[int], tokens: int) -> int:
        """The token to cut before. A word that is cut may be spelled anew, in more tokens."""
        kept = tokens
        while kept > 1 and len(self._encode(text[start : start + starts[kept]])) > tokens:
            kept -= 1
        return kept

    def _encode(self, text: str) -> Any:
        return self._backend.encode(_readable(text), add_special_tokens=False)


def _readable(text: str) -> str:
    """A lone surrogate becomes one question mark, so that every character keeps its place."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()
