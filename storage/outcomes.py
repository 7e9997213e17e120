"""Reading what was recorded: in input order for the results, or in recorded order while a job runs."""

import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, lru_cache
from itertools import groupby, starmap
from typing import NamedTuple

import msgspec

from headrace.jobs.records import Outcome, Reply, Result, Task, unpack
from headrace.jobs.sorting import Sorter
from headrace.storage.database import Database, Row
from headrace.storage.objects import ObjectStore
from headrace.storage.services import Services
from headrace.storage.streams import open_object

_READ_AHEAD = 4
_SHARDS_A_QUERY = 1000

_NEVER_RAN = {
    "cancelled": Reply.missing("batch_cancelled", "The job was cancelled before this row finished."),
    "expired": Reply.missing("batch_expired", "The completion window ended before this row finished."),
}


def read_tasks(store: ObjectStore, plan_key: str, start: int, length: int) -> list[Task]:
    return list(unpack(io.BytesIO(store.read(plan_key, start, length)), Task))


def _read_segment(store: ObjectStore, segment: Row) -> Iterator[Outcome]:
    return unpack(io.BytesIO(store.read(segment.key, segment.start, segment.length)), Outcome)


def recorded_tasks(services: Services, shard_id: int) -> set[int]:
    segments = services.db.all("SELECT key, start, length FROM segments WHERE shard_id = :id", id=shard_id)
    return {outcome.index for segment in segments for outcome in _read_segment(services.store, segment)}


def _shards_with_segments(db: Database, job_id: str) -> Iterator[list[Row]]:
    statement = """
        SELECT s.id, s.start AS shard_start, s.length AS shard_length, g.key, g.start, g.length
        FROM (SELECT * FROM shards WHERE job_id = :job AND id > :after ORDER BY id LIMIT :limit) s
        LEFT JOIN segments g ON g.shard_id = s.id ORDER BY s.id"""
    after = 0
    while rows := db.all(statement, job=job_id, after=after, limit=_SHARDS_A_QUERY):
        yield from (list(group) for _, group in groupby(rows, lambda row: row.id))
        after = rows[-1].id


def _read_ahead(store: ObjectStore, plan_key: str, shards: Iterable[list[Row]]) -> Iterator[list[bytes]]:
    """Each shard's packed tasks, then its packed segments."""

    # Shards lie in order in the plan, so a few large reads cover them all. A job with no shards may have no plan.
    plan = cache(lambda: open_object(store, plan_key))

    def fetch(rows: list[Row]) -> list[bytes]:
        return [store.read(row.key, row.start, row.length) for row in rows if row.key]

    def with_tasks(shard: Row, segments: Future[list[bytes]]) -> list[bytes]:
        plan().seek(shard.shard_start)
        return [plan().read(shard.shard_length), *segments.result()]

    with ThreadPoolExecutor(_READ_AHEAD) as pool:
        coming: deque[tuple[Row, Future[list[bytes]]]] = deque()
        for rows in shards:
            coming.append((rows[0], pool.submit(fetch, rows)))
            if len(coming) > _READ_AHEAD:
                yield with_tasks(*coming.popleft())
        yield from starmap(with_tasks, coming)


def gather(
    services: Services, job: Row, see: Callable[[Reply, int], None] | None = None, *, requests: bool = False
) -> Iterator[Result]:
    """A result for every row of a job whose shards are closed, in input order.

    `see` is shown each reply and its weight before this returns.
    """
    sorter = Sorter(services.settings.scratch_dir)
    for tasks, *segments in _read_ahead(services.store, job.plan_key, _shards_with_segments(services.db, job.id)):
        replies = {o.index: o.reply for segment in segments for o in unpack(io.BytesIO(segment), Outcome)}
        for index, task in enumerate(unpack(io.BytesIO(tasks), Task)):
            reply = replies.get(index) or _NEVER_RAN[job.ending]
            if see:
                see(reply, len(task.rows))
            for row, row_id in zip(task.rows, task.ids, strict=True):
                result = Result(row, row_id, reply, task.body if requests else b"")
                sorter.add(row.to_bytes(8), msgspec.msgpack.encode(result))
    decoder = msgspec.msgpack.Decoder(Result)
    return (decoder.decode(payload) for _, payload in sorter)


def assembled(store: ObjectStore, job: Row) -> Iterator[Result]:
    return unpack(open_object(store, job.outcomes_key), Result)


class Cursor(NamedTuple):
    """A place in a job's recorded order."""

    position: int = 0
    offset: int = 0


def recorded(services: Services, job: Row, after: Cursor, cause: str | None) -> Iterator[tuple[Cursor, Result]]:
    """The rows recorded after a cursor. With `cause`, only the failures of that cause, or of `any`."""
    _number_segments(services.db, job.id)
    statement = """
        SELECT g.position, g.key, g.start, g.length, s.start AS shard_start, s.length AS shard_length
        FROM segments g JOIN shards s ON s.id = g.shard_id
        WHERE g.job_id = :job AND g.position >= :position
            AND (CAST(:cause AS text) IS NULL OR g.failed > 0 AND (:cause = 'any' OR g.causes ? :cause))
        ORDER BY g.position LIMIT 100"""
    tasks_at = lru_cache(4)(lambda start, length: read_tasks(services.store, job.plan_key, start, length))
    position = after.position
    while segments := services.db.all(statement, job=job.id, position=position, cause=cause):
        for segment in segments:
            tasks, offset = tasks_at(segment.shard_start, segment.shard_length), 0
            for outcome in _read_segment(services.store, segment):
                task, reply = tasks[outcome.index], outcome.reply
                wanted = cause is None or (not reply.ok and cause in ("any", reply.cause))
                for row, row_id in zip(task.rows, task.ids, strict=True):
                    offset += 1
                    if wanted and (cursor := Cursor(segment.position, offset)) > after:
                        yield cursor, Result(row, row_id, reply, task.body)
        position = segments[-1].position + 1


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


def segment_bytes(db: Database, job_id: str) -> int:
    return int(db.one("SELECT coalesce(sum(length), 0) FROM segments WHERE job_id = :id AND fence > 0", id=job_id)[0])
