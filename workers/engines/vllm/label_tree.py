"""The probability of each label, among the labels.

The labels' tokens form a tree. At each fork, the model's probabilities for the branches are scaled to sum to one, and a
label's probability is the product along its path. So only forks need the model, and a label only its own forks.
"""

import asyncio
import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence

Tokens = tuple[int, ...]
# Takes the tokens that an answer begins with, and some candidates for the next. Returns each candidate's logprob.
Ask = Callable[[Tokens, list[int]], Awaitable[dict[int, float]]]
# Takes the same, and returns the likeliest candidate.
Pick = Callable[[Tokens, list[int]], Awaitable[int]]

# The branch on which a label ends, at a fork where a longer label goes on.
_END = -1


class LabelTree:
    def __init__(self, labels: Sequence[str], encode: Callable[[str], list[int]], ends: Collection[int]) -> None:
        """Any of `ends` ends an answer."""
        self._ends = list(ends)
        self._spellings = {label: (*encode(label), _END) for label in labels}
        # A tokenizer may spell two labels alike, and the model cannot tell them apart.
        self._alike = Counter(self._spellings.values())
        self._forks: dict[Tokens, list[int]] = {}
        self._paths: dict[Tokens, list[tuple[Tokens, int]]] = {spelling: [] for spelling in self._alike}
        # Where each branch of a fork leads: to the next fork, or to a whole spelling. None stands before the first.
        self._next: dict[tuple[Tokens, int] | None, Tokens] = {}
        pending = [(0, list(self._alike))]
        while pending:
            depth, spellings = pending.pop()
            pending += [(depth + 1, group) for group in self._split(depth, spellings) if len(group) > 1]
        for spelling, path in self._paths.items():
            self._next.update(zip([None, *path], [*(fork for fork, _ in path), spelling], strict=True))
        self._labels = {spelling: label for label, spelling in reversed(self._spellings.items())}

    def _split(self, depth: int, spellings: list[Tokens]) -> Iterable[list[Tokens]]:
        """Group spellings that agree before `depth` by their token there. Several groups are recorded as a fork."""
        branches: defaultdict[int, list[Tokens]] = defaultdict(list)
        for spelling in spellings:
            branches[spelling[depth]].append(spelling)
        if len(branches) > 1:
            fork = spellings[0][:depth]
            self._forks[fork] = list(branches)
            for spelling in spellings:
                self._paths[spelling].append((fork, spelling[depth]))
        return branches.values()

    def tokens_after(self, fork: Tokens) -> list[int]:
        """The tokens that the model is asked about at a fork. Anywhere else there are none."""
        return sorted({token for branch in self._forks.get(fork, ()) for token in self._tokens_of(branch)})

    def _tokens_of(self, branch: int) -> list[int]:
        return self._ends if branch == _END else [branch]

    async def likeliest(self, ask: Ask, pick: Pick | None = None) -> str:
        """The label with the top score. A branch is followed only while no other is likelier."""
        first = self._next[None]
        if pick and len(self._forks) == 1 and _END not in self._forks[first]:
            return self._labels[self._next[first, await pick(first, self._forks[first])]]
        # The heap has the least first, so probabilities are negated.
        frontier = [(-1.0, first)]
        while True:
            reach, place = heapq.heappop(frontier)
            if place in self._labels:
                return self._labels[place]
            for branch, share in (await self._shares(place, ask)).items():
                heapq.heappush(frontier, (reach * share, self._next[place, branch]))

    async def score(self, wanted: Iterable[str], ask: Ask) -> dict[str, float]:
        """The probability of each wanted label. Text that is no label is left out."""
        spellings = {label: self._spellings[label] for label in wanted if label in self._spellings}
        forks = sorted({fork for spelling in spellings.values() for fork, _ in self._paths[spelling]})
        try:
            async with asyncio.TaskGroup() as asking:
                tasks = {fork: asking.create_task(self._shares(fork, ask)) for fork in forks}
        except ExceptionGroup as faults:
            raise faults.exceptions[0] from None
        shares = {fork: task.result() for fork, task in tasks.items()}
        return {label: self._product(spelling, shares) for label, spelling in spellings.items()}

    def _product(self, spelling: Tokens, shares: dict[Tokens, dict[int, float]]) -> float:
        return math.prod(shares[fork][branch] for fork, branch in self._paths[spelling]) / self._alike[spelling]

    async def _shares(self, fork: Tokens, ask: Ask) -> dict[int, float]:
        logprobs = await ask(fork, self.tokens_after(fork))
        # Subtracting the largest logprob keeps very unlikely branches from all rounding to zero.
        most = max(logprobs.values())
        weights = {
            branch: sum(math.exp(logprobs[token] - most) for token in self._tokens_of(branch))
            for branch in self._forks[fork]
        }
        whole = sum(weights.values())
        return {branch: weight / whole for branch, weight in weights.items()}
