"""Reading what was recorded: a shard's tasks and segments, and an assembled job's results."""

from collections.abc import Iterator

from headrace.formats.tables.result_column import ResultFormat
from headrace.jobs.job import Job
from headrace.jobs.outcomes import label_index
from headrace.jobs.outcomes.verdicts import RowFilter
from headrace.jobs.records import OUTCOMES, PLAN, SEGMENT, Outcome, Result, Task
from headrace.storage.folder import JobFolder
from headrace.storage.postgres import segments
from headrace.storage.s3.objects import ObjectStore
from headrace.storage.services import Services


def read_tasks(store: ObjectStore, plan_key: str, start: int, length: int) -> list[Task]:
    return list(PLAN.unpack(store.read(plan_key, start, length)))


def read_segment(store: ObjectStore, segment: segments.Segment) -> Iterator[Outcome]:
    return SEGMENT.unpack(store.read(segment.key, segment.start, segment.length))


def recorded_tasks(services: Services, shard_id: int) -> set[int]:
    recorded = segments.of_shard(services.db, shard_id)
    return {outcome.index for segment in recorded for outcome in read_segment(services.store, segment)}


def read_results(services: Services, job: Job) -> Iterator[Result]:
    """An assembled job's results, in input order."""
    return OUTCOMES.read(JobFolder(services, job).read(job.outcomes_key))


def export(services: Services, job: Job, format: ResultFormat, wanted: RowFilter) -> Iterator[bytes]:
    """The wanted rows of an assembled job's results, in any format."""
    results = read_results(services, job)
    if (label := job.label_in_replies(wanted)) is not None:
        results = (result for result in results if label_index.may_have(job.endpoint, result.reply, label))
    if wanted != RowFilter():
        judge = job.kind.judge(job)
        results = (result for result in results if wanted.takes(judge(result)))
    return job.kind.export(job, results, JobFolder(services, job), format)
