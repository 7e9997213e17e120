"""Publishes a job's shards while the rest of it is still being planned."""

from collections.abc import Iterator
from itertools import count

from headrace.base.errors import BadRequest
from headrace.jobs.endpoints.kinds import check_kinds
from headrace.jobs.job import Job
from headrace.jobs.planning.shards import PlannedShard
from headrace.jobs.records import Task
from headrace.storage.outcomes import read_tasks
from headrace.storage.postgres import catalog, fleet, replicas, segments
from headrace.storage.postgres.transitions import jobs
from headrace.storage.services import Services
from headrace.storage.tickets import model_queue


class EarlyShards:
    """The planner's `Outlet`, for one attempt."""

    def __init__(self, services: Services, job: Job) -> None:
        self._services = services
        self._db = services.db
        self._job = job
        self._numbers = count()
        self._is_closed = False

    def published(self) -> Iterator[Task]:
        for shard in segments.by_shard(self._db, self._job.id, 0) if self._job.total else ():
            yield from read_tasks(self._services.store, str(shard.plan_key), shard.start, shard.length)

    def workers(self, model: str) -> int:
        workers = 0 if self._is_closed else fleet.ready_count(self._db, model)
        if workers:
            try:
                check_kinds(model, [self._job.endpoint.path, *self._job.kind.needs], replicas.kinds_of(self._db, model))
            except BadRequest:
                return 0  # A worker would refuse the job, which can be retried only once it is planned.
        return workers

    def unclaimed(self) -> int:
        return segments.unclaimed_shards(self._db, self._job.id)

    def publish(self, model: str, plan: bytes, shards: list[PlannedShard], rows_read: int) -> bool:
        key = f"{catalog.folder(self._job.id)}plan-{self._job.fence}-{next(self._numbers)}"
        self._services.store.put(key, plan)
        self._is_closed = not jobs.publish_early(self._db, self._job, model, shards, key, len(plan), rows_read)
        self._services.tickets.offer(model_queue(model), min(len(shards), self.workers(model)))
        return not self._is_closed
