"""Text to token ids for many rows at once, with the results that one row at a time would get."""

import copy
import re
from collections.abc import Collection, Sequence
from itertools import chain
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import tokenizers


class Encoder:
    """A tokenizer never joins text across a special token, so a shared part between two of them is encoded once."""

    def __init__(self, backend: "tokenizers.Tokenizer", *, add_special_tokens: bool, sample: str = "") -> None:
        """Texts are split at the special tokens that `sample` has."""
        # Other callers change the original's truncation, so this class uses a copy.
        self._backend = copy.deepcopy(backend)
        self._backend.no_truncation()
        self._backend.no_padding()
        self._add_special_tokens = add_special_tokens
        markers = [] if add_special_tokens or backend.encode_special_tokens else _markers(backend, sample)
        self._marker = re.compile("|".join(map(re.escape, markers))) if markers else None
        self._recent: dict[str, list[int]] = {}

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        rows = list(map(self._parts, texts))
        parts = dict.fromkeys(chain.from_iterable(rows))
        recent = self._recent  # Another thread may replace the attribute.
        known = {part: recent[part] for part in parts if part in recent}
        new = [part for part in parts if part not in known]
        encodings = self._backend.encode_batch_fast(new, add_special_tokens=self._add_special_tokens)
        known.update(zip(new, (encoding.ids for encoding in encodings), strict=True))
        self._recent = known
        return [list(chain.from_iterable(map(known.__getitem__, row))) for row in rows]

    def _parts(self, text: str) -> list[str]:
        """A part begins with its marker, since some tokenizers add a space at the very start of a text."""
        if not self._marker:
            return [text]
        cuts = [found.start() for found in self._marker.finditer(text)]
        return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


def _markers(backend: "tokenizers.Tokenizer", sample: str) -> list[str]:
    added = backend.get_added_tokens_decoder().values()
    return [
        token.content for token in added if token.content in sample and _always_starts_a_token(token.content, added)
    ]


def _always_starts_a_token(marker: str, added: Collection["tokenizers.AddedToken"]) -> bool:
    """Whether splitting a text just before `marker` leaves the tokens on both sides unchanged."""
    if marker[0].isalnum() or marker[0].isspace() or marker[0] == "_":
        return False
    for token in added:
        text = token.content
        if text.startswith(marker) and (token.lstrip or token.single_word or token.normalized):
            return False
        ends = (text[start:] for start in range(1, len(text)) if text[start] == marker[0])
        if any(marker.startswith(end) or end.startswith(marker) for end in ends):
            return False
    return True
