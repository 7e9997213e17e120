"""Reads a job's rows in the order in which they were recorded, even while the job runs."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from headrace.jobs.job import Job
from headrace.jobs.outcomes import label_index
from headrace.jobs.outcomes.counts import AnswerCounts
from headrace.jobs.outcomes.verdicts import CUT_OFF, RowFilter, Verdict
from headrace.jobs.records import SEGMENT, Outcome, Result, Task
from headrace.storage.outcomes import read_segment, read_tasks
from headrace.storage.postgres import catalog, segments
from headrace.storage.services import Services


class Cursor(NamedTuple):
    """A place in a job's recorded order. `offset` counts a segment's rows from 1."""

    position: int = 0
    offset: int = 0


class Found(NamedTuple):
    cursor: Cursor
    result: Result
    verdict: Verdict


class Recorded:
    """When `after` runs out of time, `paused_at` is the cursor to go on from."""

    def __init__(self, services: Services, job: Job, wanted: RowFilter) -> None:
        self.paused_at: Cursor | None = None
        self._services = services
        self._job = job
        self._wanted = wanted
        self._judge = job.kind.judge(job)
        self._label = job.label_in_replies(wanted)
        self._tasks_at = lru_cache(4)(partial(read_tasks, services.store))

    def after(self, start: Cursor, seconds: float = math.inf) -> Iterator[Found]:
        deadline = time.monotonic() + seconds
        cause, cut_off = self._wanted.cause, self._wanted.outcome == CUT_OFF
        label = None if self._label is None else label_index.checksum(self._label)
        db = self._services.db
        listed = segments.listed(db, self._job.id, start.position, cause=cause, cut_off=cut_off, label=label)
        for number, segment in enumerate(listed):
            if number and time.monotonic() > deadline:
                self.paused_at = Cursor(segment.position)
                return
            yield from self._rows_in(segment, read_segment(self._services.store, segment), start)

    def at(self, cursor: Cursor) -> Found | None:
        found = next(self.after(Cursor(cursor.position, cursor.offset - 1)), None)
        return found if found and found.cursor == cursor else None

    def numbered(self, numbers: list[int]) -> Iterator[Found]:
        """The rows with these numbers in the recorded order, from 1. Only their own segments are read."""
        read = lru_cache(4)(self._services.store.read)
        for place in segments.located(self._services.db, self._job.id, numbers):
            outcomes = SEGMENT.unpack(read(place.key, place.start, place.length))
            yield next(self._rows_in(place, outcomes, Cursor(place.position, place.offset - 1)))

    def _rows_in(self, segment: segments.ListedSegment, outcomes: Iterator[Outcome], start: Cursor) -> Iterator[Found]:
        only_failures = self._wanted.cause is not None
        passed = 0
        for outcome in outcomes:
            rows = outcome.rows or self._task_of(segment, outcome).rows
            first, passed = passed + 1, passed + len(rows)
            # Judging a reply takes most of the time, so rows that cannot match are skipped first.
            if self._label is not None and not label_index.may_have(self._job.endpoint, outcome.reply, self._label):
                continue
            if Cursor(segment.position, passed) <= start or (only_failures and outcome.reply.ok):
                continue
            ids = outcome.ids or self._task_of(segment, outcome).ids
            # Rows that were folded into one task share a reply, but their gold may differ.
            verdicts: dict[bytes, Verdict] = {}
            for offset, (row, row_id) in enumerate(zip(rows, ids, strict=True), first):
                cursor, result = (
                    Cursor(segment.position, offset),
                    Result(row, row_id, outcome.reply, b"", outcome.origin),
                )
                verdict = verdicts[row_id] = verdicts.get(row_id) or self._judge(result)
                if cursor > start and self._wanted.takes(verdict):
                    result.request = self._task_of(segment, outcome).request
                    yield Found(cursor, result, verdict)

    def _task_of(self, segment: segments.ListedSegment, outcome: Outcome) -> Task:
        plan_key = segment.plan_key or self._job.plan_key
        return self._tasks_at(plan_key, segment.shard_start, segment.shard_length)[outcome.index]


def answer_counts_of(services: Services, job: Job) -> AnswerCounts:
    """An ended job's counts. Assembly stores them, so rows are read only for a failed job or an earlier release's."""
    if job.report.answer_counts:
        return AnswerCounts.load(job.report.answer_counts)
    if not job.kind.checks_answers:
        return AnswerCounts(flaws=+Counter({CUT_OFF: job.tally.cut_off}))
    answer_counts = AnswerCounts()
    for found in Recorded(services, job, RowFilter()).after(Cursor()):
        answer_counts.add(found.verdict)
    catalog.keep_answer_counts(services.db, job, answer_counts)
    return answer_counts
