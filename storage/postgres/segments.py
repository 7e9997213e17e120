"""Where a job's recorded outcomes are stored. A segment is a range of bytes in an object.

A segment with fence 0 holds known answers, which no worker ran. It lies inside the job's plan.
"""

from collections.abc import Iterator

import msgspec

from headrace.storage.postgres.database import Database, Lock

_LISTED = "g.position, g.key, g.start, g.length, s.plan_key, s.start AS shard_start, s.length AS shard_length"


class Segment(msgspec.Struct, frozen=True):
    key: str
    start: int
    length: int


class ListedSegment(Segment, frozen=True):
    """`position` is the segment's place in the job's list of rows. The others locate its tasks, as a Shard's do."""

    position: int
    plan_key: str | None
    shard_start: int
    shard_length: int


class LocatedRow(ListedSegment, frozen=True):
    """A segment, and the row in it that was looked for, counted from 1."""

    offset: int


class Shard(msgspec.Struct, frozen=True):
    """`start` and `length` locate the shard's tasks in `plan_key`, or if that is None in the job's own plan."""

    id: int
    status: str
    rows: int
    plan_key: str | None
    start: int
    length: int
    segments: list[Segment]


def of_shard(db: Database, shard_id: int) -> list[Segment]:
    return db.fetch(Segment, "SELECT key, start, length FROM segments WHERE shard_id = :id", id=shard_id)


def of_rounds(db: Database, job_id: str) -> list[Segment]:
    statement = """
        SELECT g.key, g.start, g.length FROM segments g JOIN shards s ON s.id = g.shard_id
        WHERE g.job_id = :job AND s.plan_key IS NOT NULL"""
    return db.fetch(Segment, statement, job=job_id)


def by_shard(db: Database, job_id: str, after_shard: int) -> Iterator[Shard]:
    statement = """
        SELECT id, status, rows, plan_key, start, length, to_json(ARRAY(
            SELECT g FROM (SELECT key, start, length FROM segments WHERE shard_id = s.id) g)) AS segments
        FROM (SELECT * FROM shards WHERE job_id = :job AND id > :after ORDER BY id LIMIT 200) s ORDER BY id"""
    while shards := db.fetch(Shard, statement, job=job_id, after=after_shard):
        yield from shards
        after_shard = shards[-1].id


def unclaimed_shards(db: Database, job_id: str) -> int:
    return db.number("SELECT count(*) FROM shards WHERE job_id = :id AND status = 'pending'", id=job_id)


def listed(
    db: Database, job_id: str, position: int, *, cause: str | None, cut_off: bool, label: int | None = None
) -> Iterator[ListedSegment]:
    """The segments from `position` on that may hold a failure with that `cause`, a cut-off answer, or that `label`."""
    _give_positions(db, job_id)
    # Earlier releases did not count the known answers that were cut off, so any segment with fence 0 may hold some.
    statement = f"""
        SELECT {_LISTED} FROM segments g JOIN shards s ON s.id = g.shard_id
        WHERE g.job_id = :job AND g.position >= :position
            AND (CAST(:cause AS text) IS NULL OR g.failed > 0 AND (:cause = 'any' OR g.causes ? :cause))
            AND (NOT :cut_off OR s.cut_off > 0 OR g.fence = 0)
            AND (CAST(:label AS integer) = ANY(g.labels) OR :label IS NULL OR g.labels IS NULL)
        ORDER BY g.position LIMIT 100"""
    wanted = {"cause": cause, "cut_off": cut_off, "label": label}
    while segments := db.fetch(ListedSegment, statement, job=job_id, position=position, **wanted):
        yield from segments
        position = segments[-1].position + 1


def recorded_rows(db: Database, job_id: str) -> int:
    return db.number("SELECT coalesce(sum(completed + failed), 0) FROM segments WHERE job_id = :id", id=job_id)


def located(db: Database, job_id: str, numbers: list[int]) -> list[LocatedRow]:
    """Where the row with each of these numbers is, counting from 1 in the order of the job's list of rows."""
    _give_positions(db, job_id)
    # `width_bucket` is a binary search, here among the numbers of the segments' first rows.
    statement = f"""
        WITH counted AS MATERIALIZED (
            SELECT array_agg(id ORDER BY position) AS ids, array_agg(first ORDER BY position) AS firsts FROM (
                SELECT id, position, (sum(completed + failed) OVER (ORDER BY position))::bigint - completed - failed + 1
                FROM segments WHERE job_id = :job) counts (id, position, first))
        SELECT {_LISTED}, wanted.number - firsts[found] + 1 AS offset
        FROM counted, unnest(CAST(:numbers AS bigint[])) WITH ORDINALITY wanted (number, place),
            width_bucket(wanted.number, firsts) found, segments g JOIN shards s ON s.id = g.shard_id
        WHERE g.id = ids[found] ORDER BY wanted.place"""
    return db.fetch(LocatedRow, statement, job=job_id, numbers=numbers)


def _give_positions(db: Database, job_id: str) -> None:
    """An id is drawn before its commit, so a reader that paged by id could miss a segment that commits late."""
    statement = """
        UPDATE segments g SET position = new.position FROM (
            SELECT id, row_number() OVER (ORDER BY id)
                + (SELECT coalesce(max(position), 0) FROM segments WHERE job_id = :job) AS position
            FROM segments WHERE job_id = :job AND position IS NULL) new
        WHERE g.id = new.id"""
    with db.transaction() as tx:
        tx.lock(Lock.SEGMENT_ORDER, job_id)
        tx.execute(statement, job=job_id)


def bytes_from_workers(db: Database, job_id: str) -> int:
    return db.number("SELECT coalesce(sum(length), 0) FROM segments WHERE job_id = :id AND fence > 0", id=job_id)
