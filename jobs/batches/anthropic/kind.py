"""A Message Batch: the requests of one create in, and one list of results out."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from headrace.jobs.batches.anthropic.reading import plan_requests
from headrace.jobs.batches.anthropic.writing import result_lines
from headrace.jobs.batches.requests import RequestsKind
from headrace.jobs.folder import Folder
from headrace.jobs.job import Collected, Job, Written
from headrace.jobs.planning.planner import Plan, Planner
from headrace.jobs.records import Result


@dataclass(frozen=True)
class MessageBatchKind(RequestsKind):
    """`requests` is their count, which Anthropic gives from the start."""

    name = "message_batch"
    id_prefix = "msgbatch_"

    requests: int

    def shown(self) -> dict[str, Any]:
        return {}

    def plan(self, job: Job, planner: Planner, folder: Folder) -> Plan:
        (source,) = folder.inputs()
        plan = plan_requests(source.open(), job.endpoint, planner, folder.settings)
        # With no good request, it names none.
        plan.model = plan.model or job.model
        return plan

    def write_results(self, job: Job, collected: Collected, folder: Folder) -> Written:
        with folder.write("results") as download:
            for lines in self.as_lines(job, collected.results):
                download.write(lines)
        return Written(download, job.report)

    def _lines(self, job: Job, results: Iterable[Result]) -> bytes:
        return result_lines(results)
