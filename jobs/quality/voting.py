"""Makes one answer of a row's several samples."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from headrace.jobs.quality.parts import Parts


class Winner(NamedTuple):
    # The sample that agrees most with the others. It gives the finish reason and the reasoning.
    sample: int
    output: str
    confidence: float
    by_property: dict[str, float]


class Election:
    """Each part goes to its commonest value. No tie depends on the order of the samples."""

    def __init__(self, parts: Parts) -> None:
        self._names = [part.name for part in parts]
        self._places = [{label: place for place, label in enumerate(part.labels or ())} for part in parts]
        # A reason or a list of steps differs in every sample, and says nothing of doubt.
        decisive = [n for n, part in enumerate(parts) if part.labels or part.item_labels or part.is_number]
        self._decisive = decisive or list(range(len(parts)))

    def winner(self, ballots: Mapping[int, tuple[str, ...]], outputs: Sequence[str]) -> Winner:
        """`ballots` has the parts of each sample that may vote. A share is out of all the `outputs`."""
        votes = [Counter(values) for values in zip(*ballots.values(), strict=True)]

        def standing(sample: int) -> tuple[int, list[tuple[int, str]]]:
            ballot = ballots[sample]
            support = sum(counts[value] for counts, value in zip(votes, ballot, strict=True))
            return -support, [(places.get(value, 0), value) for places, value in zip(self._places, ballot, strict=True)]

        ranked = sorted(ballots, key=standing)
        most = [max(counts.values()) for counts in votes]
        sources = [
            next(sample for sample in ranked if counts[ballots[sample][part]] == most[part])
            for part, counts in enumerate(votes)
        ]
        shares = [count / len(outputs) for count in most]
        by_property = {name: share for name, share in zip(self._names, shares, strict=True) if name is not None}
        confidence = min(shares[part] for part in self._decisive)
        return Winner(ranked[0], self._output(ranked[0], sources, outputs), confidence, by_property)

    def _output(self, best: int, sources: list[int], outputs: Sequence[str]) -> str:
        """The best sample, with any property that it lost taken from a sample that won."""
        if set(sources) == {best}:
            return outputs[best]
        objects = {sample: msgspec.json.decode(outputs[sample]) for sample in {best, *sources}}
        whole = dict(objects[best])
        for name, sample in zip(self._names, sources, strict=True):
            if name in objects[sample]:
                whole[name] = objects[sample][name]
            else:
                whole.pop(name, None)
        return json.dumps(whole, ensure_ascii=False)
