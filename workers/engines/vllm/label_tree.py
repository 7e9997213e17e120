"""The probability of each label, among the labels.

Their tokens form a tree. At each fork, the model's probabilities for the branches are scaled to sum to one, and a
label's probability is the product along its path. So only forks need the model, and one label only its own.
"""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence

_Path = tuple[int, ...]
# Given the tokens that an answer begins with, the log-probability of each of some tokens to come next.
Ask = Callable[[_Path, list[int]], Awaitable[dict[int, float]]]

# The branch on which a label ends, where a longer one goes on.
_END = -1


class LabelTree:
    def __init__(self, labels: Sequence[str], encode: Callable[[str], list[int]], ends: Collection[int]) -> None:
        """Any of `ends` ends an answer."""
        self._ends = list(ends)
        self._spellings = {label: (*encode(label), _END) for label in labels}
        # A tokenizer may spell two labels alike, and the model cannot tell those apart.
        self._alike = Counter(self._spellings.values())
        self._forks: dict[_Path, list[int]] = {}
        self._turns: dict[_Path, list[tuple[_Path, int]]] = {spelling: [] for spelling in self._alike}
        pending = [(0, list(self._alike))]
        while pending:
            depth, spellings = pending.pop()
            pending += [(depth + 1, group) for group in self._split(depth, spellings) if len(group) > 1]

    def _split(self, depth: int, spellings: list[_Path]) -> Iterable[list[_Path]]:
        """These agree as far as `depth`. Notes the fork there, if they part."""
        branches: defaultdict[int, list[_Path]] = defaultdict(list)
        for spelling in spellings:
            branches[spelling[depth]].append(spelling)
        if len(branches) > 1:
            fork = spellings[0][:depth]
            self._forks[fork] = list(branches)
            for spelling in spellings:
                self._turns[spelling].append((fork, spelling[depth]))
        return branches.values()

    def tokens_after(self, fork: _Path) -> list[int]:
        """Those that the model is asked about there. None, if it is no fork."""
        return sorted({token for branch in self._forks.get(fork, ()) for token in self._tokens_of(branch)})

    def _tokens_of(self, branch: int) -> list[int]:
        return self._ends if branch == _END else [branch]

    async def weigh(self, wanted: Iterable[str], ask: Ask) -> dict[str, float]:
        """The probability of each of these that is a label."""
        spellings = {label: self._spellings[label] for label in wanted if label in self._spellings}
        forks = sorted({fork for spelling in spellings.values() for fork, _ in self._turns[spelling]})
        try:
            async with asyncio.TaskGroup() as asking:
                tasks = {fork: asking.create_task(self._shares(fork, ask)) for fork in forks}
        except ExceptionGroup as faults:
            raise faults.exceptions[0] from None
        shares = {fork: task.result() for fork, task in tasks.items()}
        return {label: self._score(spelling, shares) for label, spelling in spellings.items()}

    def _score(self, spelling: _Path, shares: dict[_Path, dict[int, float]]) -> float:
        return math.prod(shares[fork][branch] for fork, branch in self._turns[spelling]) / self._alike[spelling]

    async def _shares(self, fork: _Path, ask: Ask) -> dict[int, float]:
        logprobs = await ask(fork, self.tokens_after(fork))
        # All may be so unlikely that they would round to zero.
        most = max(logprobs.values())
        weights = {
            branch: sum(math.exp(logprobs[token] - most) for token in self._tokens_of(branch))
            for branch in self._forks[fork]
        }
        whole = sum(weights.values())
        return {branch: weight / whole for branch, weight in weights.items()}
