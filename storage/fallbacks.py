"""Finds the rows of a stopped retry that go back to their earlier answers."""

from collections.abc import Iterator

from headrace.jobs.job import Job
from headrace.jobs.planning.fallbacks import FALLBACKS
from headrace.jobs.planning.known import KnownAnswer
from headrace.jobs.planning.row_set import RowSet
from headrace.storage.folder import JobFolder
from headrace.storage.outcomes import read_segment, read_tasks
from headrace.storage.postgres.segments import Shard, by_shard
from headrace.storage.services import Services


def due(services: Services, job: Job) -> Iterator[KnownAnswer]:
    """The earlier answers of the rows that have no recorded outcome. The job's shards must all be done or closed."""
    if job.report.fallbacks_at is None:
        return
    unfinished = _unrecorded_rows(services, job, (each for each in _shards(services, job) if each.status != "done"))
    if unfinished:
        plan = JobFolder(services, job).read(job.plan_key)
        plan.seek(job.report.fallbacks_at)
        yield from (answer for answer in FALLBACKS.read(plan) if answer.row in unfinished)


def restored_rows(services: Services, job: Job) -> RowSet:
    """The rows that have their earlier answer in a shard of known answers. Each is in a closed shard too."""
    rows, key = RowSet(), job.report.restored_key
    shards = (shard for shard in _shards(services, job) if shard.plan_key == key) if key else ()
    for shard in shards:
        for task in read_tasks(services.store, str(key), shard.start, shard.length):
            rows.update(task.rows)
    return rows


def _shards(services: Services, job: Job) -> Iterator[Shard]:
    return by_shard(services.db, job.id, 0)


def _unrecorded_rows(services: Services, job: Job, shards: Iterator[Shard]) -> RowSet:
    rows = RowSet()
    for shard in shards:
        recorded = {outcome.index for segment in shard.segments for outcome in read_segment(services.store, segment)}
        tasks = read_tasks(services.store, str(shard.plan_key or job.plan_key), shard.start, shard.length)
        rows.update(row for index, task in enumerate(tasks) if index not in recorded for row in task.rows)
    return rows
