"""The assemble stage: puts outcomes in input order, and publishes the result files."""

from collections.abc import Iterator

from headrace.formats.frames import Sink, grouped
from headrace.formats.overlap import overlapped
from headrace.jobs.errands import Crew
from headrace.jobs.job import Job
from headrace.jobs.records import OUTCOMES, Result
from headrace.storage.collector import Collector
from headrace.storage.folder import JobFolder
from headrace.storage.postgres import segments
from headrace.storage.postgres.transitions import jobs
from headrace.storage.services import Services
from headrace.workers.coordinator.restoring import restore


def assemble(services: Services, job: Job, collector: Collector, crew: Crew | None = None) -> None:
    if restore(services, job):
        return
    folder = JobFolder(services, job, crew)
    collected = collector.finish(job)
    with folder.write("outcomes") as kept:
        results = _keeping(collected.results, kept)
        written = job.kind.write_results(job, collected._replace(results=results), folder)
    written.report.prompts_cut = collected.prompts_cut
    stored_bytes = job.stored_bytes + folder.written_bytes + segments.bytes_from_workers(services.db, job.id)
    jobs.publish_results(services.db, job, jobs.Assembled(written, collected.tally, kept.key, stored_bytes))
    if job.part_of:
        jobs.pass_on_finished(services.db, job.part_of)


def _keeping(results: Iterator[Result], kept: Sink) -> Iterator[Result]:
    """Yield each result after writing it to `kept`. Writing later could lose the last, as a reader may stop there."""
    for group, frame in overlapped(lambda group: (group, OUTCOMES.pack(group)), grouped(results, Result.size)):
        kept.write(frame)
        yield from group
