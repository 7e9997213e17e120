"""Turns a stream of rows into shards: sorted, with duplicates folded, and cut where the least prefix is shared."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from headrace.base.errors import BadRow
from headrace.formats.frames import Sink
from headrace.formats.overlap import overlapped
from headrace.formats.sorting import Sorter
from headrace.jobs.endpoints import Body, Endpoint
from headrace.jobs.outcomes.provenance import Kept
from headrace.jobs.outcomes.tally import Tally
from headrace.jobs.planning import ordering
from headrace.jobs.planning.known import KnownAnswer
from headrace.jobs.planning.ordering import Entry, Row, Splitter
from headrace.jobs.planning.reuse import Reuse
from headrace.jobs.records import PLAN, SEGMENT, Origin, Outcome, Reply, Task
from headrace.jobs.report import JobReport

# A full shard is several seconds of a GPU's work. Cost is counted in tokens written.
_SHARD_COST = 50_000
_SHARD_TASKS = 2000
_SHARD_BYTES = 2 * 2**20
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
_ROW_NUMBER = attrgetter("row")


class _Cut(NamedTuple):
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


@dataclass
class Plan:
    model: str | None
    shards: list[PlannedShard]
    rows: int
    folded: int
    report: JobReport = field(default_factory=JobReport)
    table_key: str | None = None
    # The revision and sampling defaults of the reused answers, which the job's other rows must run with too.
    pin: str | None = None
    # Whether some rows are held back, to be planned once these have run.
    has_rounds: bool = False

    @property
    def known(self) -> int:
        return sum(shard.rows for shard in self.shards if shard.known)


@dataclass
class Planner:
    endpoint: Endpoint
    sink: Sink
    scratch: Path | None
    ready_workers: Callable[[str], int] = lambda model: 0
    reuse: Reuse | None = None
    # Says by its number and its id whether a row runs before the others.
    runs_first: Callable[[int, bytes], bool] | None = None
    # Takes each row that would run, in place of the plan.
    hold: Callable[[Row], None] | None = None

    def __post_init__(self) -> None:
        self._splitter = Splitter(self.endpoint)
        self._first, self._rows = (Sorter(Row, Row.size, self.scratch, attrgetter("text")) for _ in range(2))
        self._known = Sorter(KnownAnswer, KnownAnswer.size, self.scratch, _ROW_NUMBER, 8 * 2**20)
        self._left = 0
        self._folded = 0
        self._written = 0
        self._kept: Counter[Origin] = Counter()

    def add(self, number: int, row_id: bytes, body: Body) -> None:
        try:
            row = self._splitter.row(number, row_id, body)
        except BadRow as error:
            self.add_known(KnownAnswer(number, row_id, Reply.of_error(error)))
            return
        if self.reuse:
            self.reuse.add(row, body)
        else:
            self._add_to_run(row)

    def _add_to_run(self, row: Row) -> None:
        if self.hold:
            self.hold(row)
            return
        is_first = self.runs_first and self.runs_first(row.number, row.id)
        (self._first if is_first else self._rows).add(row)
        self._left += 1

    def add_known(self, answer: KnownAnswer) -> None:
        """If a row is given several answers, the first is kept."""
        self._known.add(answer)

    def finish(self, model: str | None, withdrawn: Container[int] = ()) -> Plan:
        """Write the plan. `withdrawn` rows were added, and then given a known answer."""
        for found in self.reuse.match() if self.reuse else ():
            if isinstance(found, KnownAnswer):
                self.add_known(found)
            else:
                self._add_to_run(found)
        # With no worker ready, plan for a fleet of any size.
        workers = self.ready_workers(model) if model else 0
        tail_share = min(workers * _TAIL_SHARE_A_WORKER, _TAIL_SHARE) or _TAIL_SHARE
        shards = [*self._write_known(), *self._write_to_run(withdrawn, tail_share)]
        kept = [Kept(*origin, rows) for origin, rows in self._kept.items()]
        return Plan(model, shards, sum(shard.rows for shard in shards), self._folded, JobReport(kept=kept))

    def _write(self, data: bytes) -> tuple[int, int]:
        """Append to the plan, and return the start and the length."""
        self.sink.write(data)
        self._written += len(data)
        return self._written - len(data), len(data)

    def _write_known(self) -> Iterator[PlannedShard]:
        answers: list[KnownAnswer] = []
        size = 0
        for _, given in groupby(self._known, _ROW_NUMBER):
            answers.append(next(given))
            size += answers[-1].size()
            if len(answers) == _SHARD_TASKS or size >= _SHARD_BYTES:
                yield self._known_shard(answers)
                answers, size = [], 0
        if answers:
            yield self._known_shard(answers)

    def _known_shard(self, answers: list[KnownAnswer]) -> PlannedShard:
        tally = Tally()
        for answer in answers:
            tally.add_rows(answer.reply)
            if answer.origin and answer.reply.ok:
                self._kept[answer.origin] += 1
                tally.cut_off += self.endpoint.summarise(answer.reply).cut_off
        tasks = [Task([answer.row], [answer.id], b"", answer.request) for answer in answers]
        outcomes = [
            Outcome.of(index, tasks[index], answer.reply, answer.origin, answer.fingerprint)
            for index, answer in enumerate(answers)
        ]
        start, length = self._write(PLAN.pack(tasks))
        _, outcomes_length = self._write(SEGMENT.pack(outcomes))
        return PlannedShard(start, length, len(answers), 0, outcomes_length, tally)

    def _write_to_run(self, withdrawn: Container[int], tail_share: int) -> Iterator[PlannedShard]:
        small_job_share = self._left // _FEWEST_SHARDS
        windows = chain(self._windows(self._first, withdrawn), self._windows(self._rows, withdrawn))
        cuts = (self._cut_up(window, tail_share, small_job_share) for window in windows)
        for packed in overlapped(_pack, cuts):
            for data, rows, cost in packed:
                yield PlannedShard(*self._write(data), rows, cost)

    def _cut_up(self, window: list[Entry], tail_share: int, small_job_share: int) -> list[_Cut]:
        entries = ordering.arrange(window)
        costs = ordering.costs(entries)
        worthwhile = _LEAST_COST * len(entries) // sum(costs)
        least = max(min(worthwhile, small_job_share), _LEAST_TASKS)
        ends = _Ends(entries, costs)
        cuts = []
        at = 0
        while at < len(entries):
            end = ends.of_shard(at, min(max(self._left // tail_share, least), _SHARD_TASKS))
            tasks = [entry.task for entry in entries[at:end]]
            rows = sum([len(task.rows) for task in tasks])
            self._left -= rows
            cuts.append(_Cut(tasks, rows, sum(costs[at:end])))
            at = end
        return cuts

    def _windows(self, rows: Iterable[Row], withdrawn: Container[int]) -> Iterator[list[Entry]]:
        """The sorted rows, with duplicates folded, in windows that fit in memory."""
        window: list[Entry] = []
        size, shared = 0, 0
        last_text = b""
        # The tasks whose prompt is `last_text` and that may answer more rows, keyed by the rest of their request.
        foldable: dict[bytes, Task] = {}
        for row in rows:
            if row.number in withdrawn:
                continue
            if foldable and row.text != last_text:
                foldable.clear()
            size += len(row.id) + 100
            task = foldable.get(row.rest) if foldable else None
            if task and len(task.rows) < _MOST_FOLDED_ROWS:
                task.rows.append(row.number)
                task.ids.append(row.id)
                self._folded += 1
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


def _pack(cuts: list[_Cut]) -> list[tuple[bytes, int, int]]:
    return [(PLAN.pack(cut.tasks), cut.rows, cut.cost) for cut in cuts]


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
        by_cost = bisect_left(self._costs, self._costs[start] + times * _SHARD_COST)
        by_size = bisect_left(self._sizes, self._sizes[start] + times * _SHARD_BYTES)
        return min(start + times * wanted, by_cost, by_size)
