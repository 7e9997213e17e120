"""The assemble stage: puts outcomes in input order, and publishes the result files."""

from collections.abc import Iterator

from headrace.formats.frames import Sink, grouped
from headrace.formats.overlap import overlapped
from headrace.jobs.job import Job
from headrace.jobs.records import OUTCOMES, Result
from headrace.storage import outcomes
from headrace.storage.collector import Collector
from headrace.storage.folder import JobFolder
from headrace.storage.postgres.transitions import jobs
from headrace.storage.services import Services


def assemble(services: Services, job: Job, collector: Collector) -> None:
    folder = JobFolder(services, job)
    collected = collector.finish(job)
    with folder.write("outcomes") as kept:
        results = _keeping(collected.results, kept)
        written = job.kind.write_results(job, collected._replace(results=results), folder)
    written.report.prompts_cut = collected.prompts_cut
    stored_bytes = job.stored_bytes + folder.written_bytes + outcomes.segment_bytes(services.db, job.id)
    jobs.publish_results(services.db, job, jobs.Assembled(written, collected.tally, kept.key, stored_bytes))


def _keeping(results: Iterator[Result], kept: Sink) -> Iterator[Result]:
    """Pass the results on. Each is written to `kept` first, since a reader need not ask beyond the last."""
    for group, frame in overlapped(lambda group: (group, OUTCOMES.pack(group)), grouped(results, Result.size)):
        kept.write(frame)
        yield from group
