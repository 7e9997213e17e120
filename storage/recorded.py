"""The rows that a job has recorded, in that order, and what they come to."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from headrace.jobs.job import Job
from headrace.jobs.outcomes.counts import AnswerCounts
from headrace.jobs.outcomes.verdicts import CUT_OFF, RowFilter, Verdict
from headrace.jobs.records import Outcome, Result, Task
from headrace.storage.outcomes import read_segment, read_tasks
from headrace.storage.postgres import catalog
from headrace.storage.postgres.database import Database, Row
from headrace.storage.services import Services

# Earlier releases did not count the known answers that were cut off. Their segments have no fence.
_SEGMENTS = """
SELECT g.position, g.key, g.start, g.length, s.start AS shard_start, s.length AS shard_length
FROM segments g JOIN shards s ON s.id = g.shard_id
WHERE g.job_id = :job AND g.position >= :position
    AND (CAST(:cause AS text) IS NULL OR g.failed > 0 AND (:cause = 'any' OR g.causes ? :cause))
    AND (NOT :cut_off OR s.cut_off > 0 OR g.fence = 0)
ORDER BY g.position LIMIT 100"""


class Cursor(NamedTuple):
    """A place in a job's recorded order. `offset` counts a segment's rows from 1."""

    position: int = 0
    offset: int = 0


class Found(NamedTuple):
    cursor: Cursor
    result: Result
    verdict: Verdict


class Recorded:
    """`paused_at` is where to go on, once a reading has run out of time."""

    def __init__(self, services: Services, job: Job, wanted: RowFilter) -> None:
        self.paused_at: Cursor | None = None
        self._services = services
        self._job = job
        self._wanted = wanted
        self._judge = job.kind.judge(job)
        self._tasks_at = lru_cache(4)(self._read_tasks)

    def after(self, start: Cursor, seconds: float = math.inf) -> Iterator[Found]:
        deadline = time.monotonic() + seconds
        for number, segment in enumerate(self._segments(start.position)):
            if number and time.monotonic() > deadline:
                self.paused_at = Cursor(segment.position)
                return
            yield from self._rows_in(segment, start)

    def at(self, cursor: Cursor) -> Found | None:
        found = next(self.after(Cursor(cursor.position, cursor.offset - 1)), None)
        return found if found and found.cursor == cursor else None

    def _segments(self, position: int) -> Iterator[Row]:
        db, job_id = self._services.db, self._job.id
        _number_segments(db, job_id)
        wanted = {"cause": self._wanted.cause, "cut_off": self._wanted.outcome == CUT_OFF}
        while segments := db.all(_SEGMENTS, job=job_id, position=position, **wanted):
            yield from segments
            position = segments[-1].position + 1

    def _rows_in(self, segment: Row, start: Cursor) -> Iterator[Found]:
        only_failures = self._wanted.cause is not None
        passed = 0
        for outcome in read_segment(self._services.store, segment):
            rows = outcome.rows or self._task_of(segment, outcome).rows
            first, passed = passed + 1, passed + len(rows)
            # Judging is most of a reading's time.
            if Cursor(segment.position, passed) <= start or (only_failures and outcome.reply.ok):
                continue
            verdict = self._judge(outcome.reply)
            if not self._wanted.takes(verdict):
                continue
            task = self._task_of(segment, outcome)
            for offset, (row, row_id) in enumerate(zip(task.rows, task.ids, strict=True), first):
                cursor = Cursor(segment.position, offset)
                if cursor > start:
                    yield Found(cursor, Result(row, row_id, outcome.reply, task.request, outcome.origin), verdict)

    def _task_of(self, segment: Row, outcome: Outcome) -> Task:
        return self._tasks_at(segment.shard_start, segment.shard_length)[outcome.index]

    def _read_tasks(self, start: int, length: int) -> list[Task]:
        return read_tasks(self._services.store, str(self._job.plan_key), start, length)


def _number_segments(db: Database, job_id: str) -> None:
    # Ids are drawn before their commit, so a reader paging by id could pass one that is still to appear.
    with db.transaction() as tx:
        tx.all("SELECT pg_advisory_xact_lock(hashtextextended(:job, 0))", job=job_id)
        tx.all(
            """UPDATE segments g SET position = new.position FROM (
                SELECT id, row_number() OVER (ORDER BY id)
                    + (SELECT coalesce(max(position), 0) FROM segments WHERE job_id = :job) AS position
                FROM segments WHERE job_id = :job AND position IS NULL) new
            WHERE g.id = new.id""",
            job=job_id,
        )


def answer_counts_of(services: Services, job: Job) -> AnswerCounts:
    """Of an ended job. Assembly takes it, so only one of an earlier release, or a failed one, is read here."""
    if job.report.answer_counts:
        return AnswerCounts.load(job.report.answer_counts)
    if not job.kind.checks_answers:
        return AnswerCounts(flaws=+Counter({CUT_OFF: job.tally.cut_off}))
    answer_counts = AnswerCounts()
    for found in Recorded(services, job, RowFilter()).after(Cursor()):
        answer_counts.add(found.verdict)
    catalog.keep_answer_counts(services.db, job, answer_counts)
    return answer_counts
