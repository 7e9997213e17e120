"""The tokens that may come next in an answer that must be one of some labels, until only one label is left."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True)
class Turn:
    """What follows the start of an answer: its `label` if that is decided, or else one of `options`.

    `text` is the answer so far. Each option maps to the text that it leads to, or to None if it ends the answer.
    """

    label: str | None = None
    text: bytes = b""
    options: Mapping[int, bytes | None] = field(default_factory=dict)
    # Whether every option decides the label.
    last: bool = False


class Vocabulary:
    def __init__(self, pieces: Mapping[int, bytes], end: int, encode: Callable[[str], list[int]]) -> None:
        """`pieces` has the bytes of each ordinary token, and `end` is the token that ends an answer."""
        self.end = end
        self.encode = encode
        self.longest = max(map(len, pieces.values()))
        self.tokens: dict[bytes, list[int]] = {}
        for token, piece in pieces.items():
            self.tokens.setdefault(piece, []).append(token)
        self.most_alike = max(len(tokens) for piece, tokens in self.tokens.items() if piece)


class LabelGrammar:
    """Allows exactly the tokens that a grammar of the labels would.

    Even text that all the labels share is left to the model, since how it spells that text can change its choice.
    """

    def __init__(self, labels: Sequence[str], vocabulary: Vocabulary) -> None:
        self._labels = {label.encode(): label for label in labels}
        self._sorted = sorted(self._labels)
        self._vocabulary = vocabulary
        self._turns: dict[bytes, Turn] = {}
        self._longest = max(map(len, self._labels))

    def after(self, text: bytes) -> Turn:
        if text not in self._turns:
            self._turns[text] = self._turn(text)
        return self._turns[text]

    def tokens_needed(self, prompt: list[int]) -> int:
        """The most tokens that a prompt and its answer can come to."""
        return len(prompt) + self._longest + 1

    def fits_cap(self, cap: int) -> bool:
        """Whether every label can be written in this many tokens."""
        return self._longest <= cap or self._most_tokens <= cap

    @cached_property
    def _most_tokens(self) -> int:
        return max(len(self._vocabulary.encode(label)) for label in self._labels.values())

    def fits_options(self, most_options: int) -> bool:
        """Whether every turn that can be reached has at most `most_options` options."""
        pending = [b""]
        seen: set[bytes] = set()
        while pending:
            text = pending.pop()
            if self._options_bound(text) <= most_options:
                continue
            options = self.after(text).options
            if len(options) > most_options:
                return False
            fresh = {then for then in options.values() if then and then not in seen}
            seen.update(fresh)
            pending += fresh
        return True

    def _options_bound(self, text: bytes) -> int:
        """A bound for every later turn, since an option either ends the answer or stops at some byte of a label."""
        return 1 + self._vocabulary.most_alike * sum(len(label) - len(text) for label in self._starting_with(text))

    def _starting_with(self, text: bytes) -> list[bytes]:
        first = bisect_left(self._sorted, text)
        return self._sorted[first : bisect_right(self._sorted, text, first, key=lambda label: label[: len(text)])]

    def _turn(self, text: bytes) -> Turn:
        vocabulary = self._vocabulary
        left = self._starting_with(text)
        if len(left) == 1:
            return Turn(self._labels[left[0]])
        options: dict[int, bytes | None] = {vocabulary.end: None} if text in self._labels else {}
        for label in left:
            for end in range(len(text) + 1, min(len(label), len(text) + vocabulary.longest) + 1):
                options |= dict.fromkeys(vocabulary.tokens.get(label[len(text) : end], ()), label[:end])
        last = all(then is None or len(self._starting_with(then)) == 1 for then in options.values())
        return Turn(None, text, options, last)
