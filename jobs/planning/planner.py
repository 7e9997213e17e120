"""Turns a stream of rows into a plan: sorts them, and writes the shards of known answers and of rows to run."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path

from headrace.base.errors import BadRow
from headrace.formats.frames import Sink
from headrace.formats.overlap import overlapped
from headrace.jobs.endpoints import Body, Endpoint
from headrace.jobs.outcomes import label_index
from headrace.jobs.outcomes.provenance import Kept
from headrace.jobs.outcomes.tally import Tally
from headrace.jobs.planning.early import HeadStart, InputChanged, Outlet
from headrace.jobs.planning.known import KnownAnswer, answer_sorter
from headrace.jobs.planning.ordering import Row, Splitter
from headrace.jobs.planning.partitions import SortedPartition, row_sorter
from headrace.jobs.planning.reuse import Reuse
from headrace.jobs.planning.row_set import RowSet
from headrace.jobs.planning.shards import SHARD_BYTES, SHARD_TASKS, Cut, Cutter, PlannedShard, packed, windows
from headrace.jobs.records import PLAN, SEGMENT, Origin, Outcome, Reply, Task
from headrace.jobs.report import JobReport


@dataclass
class Plan:
    """`shards` lacks those that were published early. `rows` and `folded` count theirs too."""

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
    # Takes shards before the plan is whole.
    outlet: Outlet | None = None
    has_labels: bool = False

    def __post_init__(self) -> None:
        self._splitter = Splitter(self.endpoint)
        self._first, self._rows = row_sorter(self.scratch), row_sorter(self.scratch)
        self._known = answer_sorter(self.scratch)
        self._to_run = 0
        self._known_rows = 0
        self._folded = 0
        self._written = 0
        self._kept: Counter[Origin] = Counter()
        # The rows that the rest of the plan leaves out, since they are published or withdrawn.
        self._skipped = RowSet()
        self._withdrawn = RowSet()
        self._published_rows = 0
        # A checksum of the rows that earlier attempts published, less those that this attempt has come across.
        self._unmatched = 0
        for task in self.outlet.published() if self.outlet else ():
            self._note_published(task)
            self._unmatched += sum(hash((*row, task.body)) for row in zip(task.rows, task.ids, strict=True))
        self._is_resumed = bool(self._published_rows)
        self._head_start = HeadStart()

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
        self._to_run += 1

    def add_known(self, answer: KnownAnswer) -> None:
        """If a row is given several answers, the first is kept."""
        self._known.add(answer)

    def add_partition(self, partition: SortedPartition, start_on: str | None) -> None:
        """For a planner with no `reuse`, `runs_first` or `hold`. With `start_on`, some rows may start on that model."""
        self._rows.add_run(partition.run)
        self._to_run += partition.rows
        self._known.extend(partition.known)
        self._known_rows += len(partition.known)
        self._head_start.note(partition)
        if start_on and self.outlet and self._head_start.is_due and not self._is_resumed:
            self._start_some(partition, start_on, self.outlet)

    def _start_some(self, partition: SortedPartition, model: str, outlet: Outlet) -> None:
        workers = outlet.workers(model)
        if outlet.unclaimed() >= workers:
            return
        rows = list(self._head_start.afford(self._rows.unpack(partition.run)))
        cutter = Cutter(len(rows), workers, has_tail=False)
        for cuts in map(cutter.cut_up, windows(rows)):
            if outlet.publish(model, *packed(cuts), self._to_run + self._known_rows):
                for task in chain.from_iterable(cut.tasks for cut in cuts):
                    self._note_published(task)

    def _note_published(self, task: Task) -> None:
        self._published_rows += len(task.rows)
        self._folded += len(task.rows) - 1
        self._skipped.update(task.rows)

    def withdraw(self, number: int) -> None:
        """Leave out a row that was added, and then given a known answer."""
        self._skipped.add(number)
        self._withdrawn.add(number)

    def finish(self, model: str | None) -> Plan:
        """Write the plan. Raises InputChanged."""
        for found in self.reuse.match() if self.reuse else ():
            if isinstance(found, KnownAnswer):
                self.add_known(found)
            else:
                self._add_to_run(found)
        known = list(self._write_known())
        shards = [*known, *self._write_to_run(model, sum(shard.rows for shard in known))]
        if self._unmatched:
            raise InputChanged
        kept = [Kept(*origin, rows) for origin, rows in self._kept.items()]
        rows = self._published_rows + sum(shard.rows for shard in shards)
        return Plan(model, shards, rows, self._folded, JobReport(kept=kept))

    def _write(self, data: bytes) -> tuple[int, int]:
        """Append to the plan, and return the start and the length."""
        self.sink.write(data)
        self._written += len(data)
        return self._written - len(data), len(data)

    def _write_known(self) -> Iterator[PlannedShard]:
        answers: list[KnownAnswer] = []
        size = 0
        for _, given in groupby(self._known, attrgetter("row")):
            answers.append(next(given))
            size += answers[-1].size()
            if len(answers) == SHARD_TASKS or size >= SHARD_BYTES:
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
        labels = label_index.checksums(self.endpoint, (each.reply for each in answers)) if self.has_labels else None
        return PlannedShard(start, length, len(answers), 0, outcomes_length, tally, labels)

    def _write_to_run(self, model: str | None, known_rows: int) -> Iterator[PlannedShard]:
        """Each window but the last is published as soon as it is cut, if a worker could run it."""
        cutter = Cutter(self._to_run - len(self._skipped), self.ready_workers(model) if model else 0)
        total = self._published_rows + cutter.left + known_rows

        def unpublished(window: tuple[list[Cut], bool]) -> tuple[bytes, list[PlannedShard]]:
            cuts, is_last = window
            plan, shards = packed(cuts)
            rows = sum(cut.rows for cut in cuts)
            self._folded += rows - sum(len(cut.tasks) for cut in cuts)
            outlet = None if is_last else self.outlet
            if outlet and model and outlet.workers(model) and outlet.publish(model, plan, shards, total):
                self._published_rows += rows
                return b"", []
            return plan, shards

        ordered = chain(windows(self._unskipped(self._first)), windows(self._unskipped(self._rows)))
        for plan, shards in overlapped(unpublished, ((cutter.cut_up(each), cutter.left <= 0) for each in ordered)):
            offset, _ = self._write(plan)
            yield from (replace(shard, start=offset + shard.start) for shard in shards)

    def _unskipped(self, rows: Iterable[Row]) -> Iterator[Row]:
        return filter(self._is_unskipped, rows) if self._skipped else iter(rows)

    def _is_unskipped(self, row: Row) -> bool:
        if row.number not in self._skipped:
            return True
        if self._is_resumed and row.number not in self._withdrawn:
            self._unmatched -= hash((row.number, row.id, row.request()))
        return False
