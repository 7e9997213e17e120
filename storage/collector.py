"""Puts a job's outcomes back in input order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import islice, repeat, takewhile
from operator import attrgetter

import msgspec

from headrace.base.settings import MIB
from headrace.formats.sorting import Sorter
from headrace.jobs.job import Collected, Job, Status
from headrace.jobs.outcomes.tally import Tally
from headrace.jobs.planning.reuse import Fingerprints
from headrace.jobs.planning.row_set import RowSet
from headrace.jobs.records import PLAN, SEGMENT, Outcome, Reply, Result, Task
from headrace.storage.fallbacks import restored_rows
from headrace.storage.folder import JobFolder
from headrace.storage.postgres.segments import Shard, by_shard
from headrace.storage.s3.objects import ObjectStore
from headrace.storage.services import Services

# Most segments are small, so S3's latency is the main cost, and many are read at once.
_READ_AHEAD_SHARDS = 16
_READ_AHEAD_BYTES = 8 * MIB
_SOME_ANSWERS = 9

_NEVER_RAN: dict[Status | None, Reply] = {
    Status.CANCELLED: Reply.missing("batch_cancelled", "The job was cancelled before this row finished."),
    Status.EXPIRED: Reply.missing("batch_expired", "The completion window ended before this row finished."),
    Status.FAILED: Reply.missing("wrong_kind", "The job was refused before this row ran."),
}

_OVER_BUDGET = Reply.missing("budget_exceeded", "The job came to its max_total_tokens before this row finished.")
_INPUT_ORDER = attrgetter("row")


class Collector:
    """Sorts a job's outcomes on disk. A finished shard never changes, so sorting may begin while the job runs.

    With `requests`, each result carries the request that it answers. With `fingerprints`, it carries a digest of that.
    """

    def __init__(
        self,
        services: Services,
        job: Job,
        *,
        requests: bool = False,
        fingerprints: bool = False,
        order: Callable[[Result], object] = _INPUT_ORDER,
    ) -> None:
        self._tally = Tally()
        self._some_answers: list[Reply] = []
        self._prompts_cut = 0
        self._signs = [(name, extra.sign) for name, extra in job.endpoint.extras.items() if extra.sign]
        self._extras: list[str] = []
        self._evidence = None if requests or fingerprints else job.kind.evidence(job)
        self._services = services
        self._job = job
        self._requests = requests
        self._fingerprints = Fingerprints(job.endpoint, job.model, job.pin) if fingerprints else None
        self._sorter = Sorter(Result, Result.size, services.settings.scratch_dir, order)
        self._last_shard = 0
        self._restored = RowSet()
        # Shards lie in order in their plan, so a few large reads cover them all.
        self._open_plan = lru_cache(1)(JobFolder(services, job).read)

    def advance(self) -> None:
        """Take in the shards up to the first that is unfinished. After an outage, it goes on where it stopped."""
        self._take_in(takewhile(lambda shard: shard.status == "done", self._remaining()), None)

    def finish(self, closed: Job) -> Collected:
        """A result for every row. `closed` is the job as read after its last shard was finished or closed."""
        self._restored = restored_rows(self._services, closed)
        self._take_in(self._remaining(), _OVER_BUDGET if closed.over_budget else _NEVER_RAN.get(closed.ending))
        noticed = self._some_answers, self._prompts_cut, self._extras, self._evidence
        return Collected(iter(self._sorter), self._tally, *noticed)

    def _remaining(self) -> Iterator[Shard]:
        return by_shard(self._services.db, self._job.id, self._last_shard)

    def _take_in(self, shards: Iterable[Shard], never_ran: Reply | None) -> None:
        for shard, segments in _read_ahead(self._services.store, shards):
            recorded = [outcome for segment in segments for outcome in SEGMENT.unpack(segment)]
            is_whole = sum(len(outcome.rows or ()) for outcome in recorded) == shard.rows
            if self._requests or self._fingerprints or not is_whole:
                self._add_by_plan(shard, {outcome.index: outcome for outcome in recorded}, never_ran)
            else:
                self._add(recorded)
            self._last_shard = shard.id

    def _add_by_plan(self, shard: Shard, recorded: dict[int, Outcome], never_ran: Reply | None) -> None:
        plan = self._open_plan(shard.plan_key or self._job.plan_key)
        plan.seek(shard.start)
        outcomes, requests = [], []
        for index, task in enumerate(PLAN.unpack(plan.read(shard.length))):
            if never_ran and index not in recorded:
                recorded[index] = Outcome(index, never_ran)
                self._leave_out_restored(task)
            if not task.rows:
                continue
            outcome = recorded[index]
            outcomes.append(Outcome.of(index, task, outcome.reply, outcome.origin, self._fingerprint(task, outcome)))
            requests.append(task.request if self._requests else b"")
        self._add(outcomes, requests)

    def _leave_out_restored(self, task: Task) -> None:
        """Such a row has its outcome in a later shard."""
        left = [place for place, row in enumerate(task.rows) if row not in self._restored]
        task.rows, task.ids = [task.rows[place] for place in left], [task.ids[place] for place in left]

    def _fingerprint(self, task: Task, outcome: Outcome) -> bytes:
        if not (self._fingerprints and outcome.reply.ok):
            return b""
        if not task.body:
            return outcome.fingerprint
        return self._fingerprints.of(msgspec.json.decode(task.body), outcome.reply.media_versions)

    def _add(self, outcomes: list[Outcome], requests: list[bytes] | None = None) -> None:
        """Without `requests`, the results have no fingerprints either."""
        results = [
            Result(row, row_id, each.reply, request, each.origin, each.fingerprint if requests else b"")
            for each, request in zip(outcomes, requests or repeat(b""), strict=False)
            for row, row_id in zip(each.rows or (), each.ids or (), strict=True)
        ]
        self._note(outcomes)
        self._sorter.extend(results)
        if self._evidence:
            for result in results:
                self._evidence.add(result)

    def _note(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            reply, rows = outcome.reply, len(outcome.rows or ())
            self._tally.add_rows(reply, rows)
            if reply.prompt_cut:
                self._prompts_cut += rows
        answers = (each.reply for each in outcomes if each.reply.ok)
        self._some_answers += islice(answers, _SOME_ANSWERS - len(self._some_answers))
        bodies = [each.reply.body for each in outcomes]
        self._extras += [
            name for name, sign in self._signs if name not in self._extras and any(map(sign.search, bodies))
        ]


def _read_ahead(store: ObjectStore, shards: Iterable[Shard]) -> Iterator[tuple[Shard, list[bytes]]]:
    """Each shard with its packed segments."""

    def fetch(shard: Shard) -> tuple[Shard, list[bytes]]:
        return shard, [store.read(segment.key, segment.start, segment.length) for segment in shard.segments]

    with ThreadPoolExecutor(_READ_AHEAD_SHARDS) as pool:
        coming: deque[tuple[int, Future[tuple[Shard, list[bytes]]]]] = deque()
        for shard in shards:
            coming.append((sum(segment.length for segment in shard.segments), pool.submit(fetch, shard)))
            while len(coming) > _READ_AHEAD_SHARDS or sum(size for size, _ in coming) > _READ_AHEAD_BYTES:
                _, oldest = coming.popleft()
                yield oldest.result()
        yield from (future.result() for _, future in coming)
