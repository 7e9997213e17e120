"""Cuts sorted rows into shards: with duplicates folded, and where the least prefix is shared."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from headrace.jobs.outcomes.tally import Tally
from headrace.jobs.planning import ordering
from headrace.jobs.planning.ordering import Entry, Row
from headrace.jobs.records import PLAN, Task

# A full shard is several seconds of a GPU's work. Cost is counted in tokens written.
SHARD_COST = 50_000
SHARD_TASKS = 2000
SHARD_BYTES = 2 * 2**20
_LEAST_TASKS = 16
# Claiming, recording and assembling a shard take some 15 ms of CPU. So a shard costs less than _LEAST_COST only in
# a job that would otherwise have too few shards for several workers.
_LEAST_COST = 8000
_FEWEST_SHARDS = 8
# A shard takes at most this share of what is left, so shards shrink and a fleet finishes together.
# A few workers need fewer shards for that.
_TAIL_SHARE = 64
_TAIL_SHARE_A_WORKER = 4
# How far a shard may grow past its size so as not to split rows that share a prefix.
_STRETCH = 4
_WINDOW_TASKS = 20_000
_WINDOW_BYTES = 16 * 2**20
_MOST_FOLDED_ROWS = 1000


class Cut(NamedTuple):
    """A shard that is still to be written."""

    tasks: list[Task]
    rows: int
    cost: int


@dataclass
class PlannedShard:
    """A byte range of the plan. A shard of `known` answers needs no engine, and its segment follows it."""

    start: int
    length: int
    rows: int
    cost: int
    outcomes_length: int = 0
    known: Tally | None = None
    labels: list[int] | None = None


class Cutter:
    """Cuts up the windows of `rows` rows in all. With no worker ready, it plans for a fleet of any size."""

    def __init__(self, rows: int, workers: int, *, has_tail: bool = True) -> None:
        """Without `has_tail`, more of the job follows these rows, so one shard for each worker is enough."""
        self.left = rows
        self._small_job_share = rows // (_FEWEST_SHARDS if has_tail else workers)
        self._tail_share = min(workers * (_TAIL_SHARE_A_WORKER if has_tail else 1), _TAIL_SHARE) or _TAIL_SHARE

    def cut_up(self, window: list[Entry]) -> list[Cut]:
        entries = ordering.arrange(window)
        costs = ordering.costs(entries)
        worthwhile = _LEAST_COST * len(entries) // sum(costs)
        least = max(min(worthwhile, self._small_job_share), _LEAST_TASKS)
        ends = _Ends(entries, costs)
        cuts = []
        at = 0
        while at < len(entries):
            end = ends.of_shard(at, min(max(self.left // self._tail_share, least), SHARD_TASKS))
            tasks = [entry.task for entry in entries[at:end]]
            rows = sum([len(task.rows) for task in tasks])
            self.left -= rows
            cuts.append(Cut(tasks, rows, sum(costs[at:end])))
            at = end
        return cuts


def windows(rows: Iterable[Row]) -> Iterator[list[Entry]]:
    """Sorted rows, with duplicates folded, in windows that fit in memory."""
    window: list[Entry] = []
    size, shared = 0, 0
    last_text = b""
    # The tasks whose prompt is `last_text` and that may answer more rows, keyed by the rest of their request.
    foldable: dict[bytes, Task] = {}
    for row in rows:
        if foldable and row.text != last_text:
            foldable.clear()
        size += len(row.id) + 100
        task = foldable.get(row.rest) if foldable else None
        if task and len(task.rows) < _MOST_FOLDED_ROWS:
            task.rows.append(row.number)
            task.ids.append(row.id)
            continue
        if len(window) == _WINDOW_TASKS or (window and size >= _WINDOW_BYTES):
            yield window
            window, size, foldable = [], 0, {}
        task = Task([row.number], [row.id], row.request())
        if row.foldable:
            foldable[row.rest] = task
        shared = ordering.shared_blocks(last_text, row.text, shared)
        window.append(Entry(task, shared, len(row.text), row.sampler, row.output_tokens))
        size += len(task.body)
        last_text = row.text
    if window:
        yield window


def packed(cuts: list[Cut]) -> tuple[bytes, list[PlannedShard]]:
    """The shards, end to end, and where each lies among those bytes."""
    frames = [PLAN.pack(cut.tasks) for cut in cuts]
    starts = accumulate(map(len, frames), initial=0)
    places = zip(starts, frames, cuts, strict=False)
    return b"".join(frames), [PlannedShard(start, len(frame), cut.rows, cut.cost) for start, frame, cut in places]


class _Ends:
    """Finds where the shards of a window end."""

    def __init__(self, entries: list[Entry], costs: list[int]) -> None:
        self._shared = [entry.shared for entry in entries]
        self._costs = [0, *accumulate(costs)]
        self._sizes = [0, *accumulate([len(entry.task.body) + 40 * len(entry.task.rows) for entry in entries])]

    def of_shard(self, start: int, wanted: int) -> int:
        """Where the shard that begins at `start` ends: once it is full, at the place where the least is shared."""
        shared = self._shared
        full, overfull = self._filled(start, wanted, 1), self._filled(start, wanted, _STRETCH)
        choices = shared[full : overfull + 1]
        if not choices:
            return len(shared)
        least = min(choices)
        # Ending with the window is better than splitting rows that share a prefix.
        if overfull >= len(shared) and least > shared[start] + 1:
            return len(shared)
        return full + choices.index(least)

    def _filled(self, start: int, wanted: int, times: int) -> int:
        """The first end at which a shard is this many times full: of tasks, of cost or of bytes."""
        by_cost = bisect_left(self._costs, self._costs[start] + times * SHARD_COST)
        by_size = bisect_left(self._sizes, self._sizes[start] + times * SHARD_BYTES)
        return min(start + times * wanted, by_cost, by_size)
