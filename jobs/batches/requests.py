"""What OpenAI's and Anthropic's batches share: each row is a whole request, with its own id."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec

from headrace.base.errors import BadRequest
from headrace.formats import jsontext
from headrace.formats.frames import grouped
from headrace.formats.tables import writing
from headrace.formats.tables.output_column import ResultFormat
from headrace.formats.tables.results import ResultTable
from headrace.jobs.batches.writing import as_table
from headrace.jobs.endpoints.params import check_params
from headrace.jobs.folder import Folder
from headrace.jobs.job import Job, JobKind, NewJob
from headrace.jobs.planning.known import EarlierAnswers
from headrace.jobs.planning.planner import Plan, Planner
from headrace.jobs.records import Result

RETRY_OPTIONS = ("name", "model", "params", "priority")
_CHUNK_BYTES = 256 * 2**10


@dataclass(frozen=True)
class RequestsKind(JobKind):
    """`params` is what a retry lays over each row."""

    event_subject = "batch"
    keeps_its_input = False

    params: dict[str, Any] = field(default_factory=dict, kw_only=True)

    @classmethod
    def load(cls, spec: dict[str, Any]) -> Self:
        return msgspec.convert(spec, cls)

    @property
    def row_params(self) -> dict[str, Any]:
        return self.params

    def retried(self, job: Job, changes: dict[str, Any]) -> NewJob:
        for name in changes:
            if name not in RETRY_OPTIONS:
                raise BadRequest("A batch's retry can change only name, model, params and priority.", param=name)
        check_params(job.endpoint, changes["params"])
        kind = replace(self, params=changes["params"])
        return NewJob(
            owner=job.owner, kind=kind, endpoint=job.endpoint, model=changes["model"], priority=changes["priority"]
        )

    def plan_retry(self, job: Job, planner: Planner, folder: Folder, parent: Job, earlier: EarlierAnswers) -> Plan:
        for result in earlier.results:
            # A row that was refused while planning has no request to run.
            if not result.request or earlier.accepts(result.reply):
                planner.add_known(earlier.known(result))
                continue
            body = job.endpoint.overlaid(jsontext.parse(result.request), self.params)
            planner.add(result.row, result.id, body | {"model": job.model})
        return planner.finish(job.model)

    def result_table(self, job: Job, results: Iterator[Result], folder: Folder) -> ResultTable:
        return as_table(job.endpoint, job.provenance, results)

    def export(self, job: Job, results: Iterator[Result], folder: Folder, format: ResultFormat) -> Iterator[bytes]:
        if format != "jsonl":
            return writing.write(self.result_table(job, results, folder), format, folder.settings.scratch_dir)
        return self.as_lines(job, results)

    def custom_id(self, result: Result) -> Any:
        return jsontext.parse(result.id)

    def as_lines(self, job: Job, results: Iterator[Result]) -> Iterator[bytes]:
        return (self._lines(job, group) for group in grouped(results, Result.size, _CHUNK_BYTES))

    @abstractmethod
    def _lines(self, job: Job, results: Iterable[Result]) -> bytes: ...
