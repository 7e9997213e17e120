"""Finds where many texts are to be cut, wherever a core is free."""

from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from headrace.formats.frames import RECORD_OVERHEAD, grouped
from headrace.jobs.errands import Crew, Errand, Workbench
from headrace.jobs.prompts.tokenizer import Tokenizer

# This much text takes a core about half a second.
_GROUP_CHARACTERS = 256 * 2**10
# Tiny pieces, or a large overlap, multiply a text. An errand stops at this many times its texts, and leaves the rest.
_MOST_GROWTH = 4


class Sizes(NamedTuple):
    model: str
    tokens: int
    overlap: int


class Cell(NamedTuple):
    """`source` is whatever the caller wants back with the pieces, and `size` is about the bytes of both."""

    source: Any
    value: object
    size: int


# Each cell's source, and its pieces. A value that is not text is one piece.
Group = Iterator[tuple[Any, Iterable[Any]]]
_Spans = list[tuple[int, int]]


class _Split(NamedTuple):
    """The start and the end of each text's pieces. Only the first `whole` texts are sure to have them all."""

    spans: list[_Spans]
    whole: int


class SplitTexts(Errand[_Split]):
    output = _Split

    sizes: Sizes
    texts: list[str]

    def size(self) -> int:
        return sum(map(len, self.texts))

    def run(self, bench: Workbench) -> _Split:
        tokenizer = bench.tokenizer_of(self.sizes.model)
        room = _MOST_GROWTH * (self.size() + RECORD_OVERHEAD * len(self.texts))
        found: list[_Spans] = [[] for _ in self.texts]
        for n, text in enumerate(self.texts):
            for start, end in tokenizer.spans(text, self.sizes.tokens, self.sizes.overlap):
                found[n].append((start, end))
                room -= end - start + RECORD_OVERHEAD
                if room < 0:
                    return _Split(found, n)
        return _Split(found, len(found))


def split_texts(tokenizer: Tokenizer, sizes: Sizes, crew: Crew, batches: Iterable[Iterable[Cell]]) -> Iterator[Group]:
    """The cells in order, in groups that never span two batches."""

    def errand_of(group: list[Cell]) -> SplitTexts:
        return SplitTexts(sizes, [cell.value if isinstance(cell.value, str) else "" for cell in group])

    def pieces(value: object, spans: _Spans, is_whole: bool) -> Iterable[object]:
        if not isinstance(value, str):
            return [value]
        rest = () if is_whole else tokenizer.spans(value, sizes.tokens, sizes.overlap, spans.pop()[0] if spans else 0)
        return (value[start:end] for start, end in chain(spans, rest))

    groups = (group for batch in batches for group in grouped(batch, attrgetter("size"), _GROUP_CHARACTERS))
    for group, split in crew.map(errand_of, groups):
        yield (
            (cell.source, pieces(cell.value, spans, n < split.whole))
            for n, (cell, spans) in enumerate(zip(group, split.spans, strict=True))
        )
