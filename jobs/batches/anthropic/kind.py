"""A Message Batch: a list of requests in, and one list of results out."""

from collections.abc import Iterable
from dataclasses import dataclass

from headrace.jobs.batches.anthropic.reading import plan_requests
from headrace.jobs.batches.anthropic.writing import result_lines
from headrace.jobs.batches.kind import RequestsKind
from headrace.jobs.folder import Folder
from headrace.jobs.job import Collected, Job, Written
from headrace.jobs.planning.planner import Plan, Planner
from headrace.jobs.records import Result


@dataclass(frozen=True)
class MessageBatchKind(RequestsKind):
    """`requests` is the number of requests, which Anthropic's API shows even before planning."""

    name = "message_batch"
    id_prefix = "msgbatch_"

    requests: int

    def plan(self, job: Job, planner: Planner, folder: Folder) -> Plan:
        (source,) = folder.inputs()
        plan = plan_requests(source.open(), job.endpoint, planner, folder.settings)
        # The plan names no model if every request was refused.
        plan.model = plan.model or job.model
        return plan

    def write_results(self, job: Job, collected: Collected, folder: Folder) -> Written:
        with folder.write("results") as download:
            for lines in self.as_lines(job, collected.results):
                download.write(lines)
        return Written(download, job.report)

    def _lines(self, job: Job, results: Iterable[Result]) -> bytes:
        return result_lines(results)
