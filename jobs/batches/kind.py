"""Jobs whose rows are whole requests: what both kinds of batch share, and OpenAI's kind."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter

from headrace.base.errors import BadInput, BadRequest
from headrace.base.ids import new_id
from headrace.formats import jsontext
from headrace.formats.frames import grouped
from headrace.formats.tables.result_column import ResultFormat
from headrace.formats.tables.results import ResultTable
from headrace.jobs.batches.reading import plan_batch
from headrace.jobs.batches.writing import as_table, result_lines
from headrace.jobs.endpoints import Body
from headrace.jobs.endpoints.params import check_params
from headrace.jobs.folder import Folder
from headrace.jobs.job import Collected, Job, JobKind, NewJob, ResultFile, Written
from headrace.jobs.planning.known import EarlierAnswers
from headrace.jobs.planning.planner import Plan, Planner
from headrace.jobs.records import Result

RETRY_OPTIONS = ("name", "model", "params", "priority")
LONGEST_EXPIRY_SECONDS = 30 * 86400
_WRITE_BYTES = 256 * 2**10


@dataclass(frozen=True)
class RequestsKind(JobKind):
    """`params` has the fields that a retry sets on each row that it runs again."""

    event_subject = "batch"
    keeps_its_input = False

    params: Body = field(default_factory=dict, kw_only=True)

    @property
    def row_params(self) -> Body:
        return self.params

    def retried(self, job: Job, changes: Body) -> NewJob:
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
            # A row that planning refused has no request to run.
            if not result.request or earlier.accepts(result):
                planner.add_known(earlier.known(result))
                continue
            body = job.endpoint.overlaid(jsontext.parse(result.request), self.params) | {"model": job.model}
            # Only its requests pass a batch's params on to its next retry, so the earlier answer gets the new one.
            result.request = jsontext.dump(body)
            earlier.set_aside(result)
            planner.add(result.row, result.id, body)
        return planner.finish(job.model)

    def result_table(self, job: Job, results: Iterator[Result], folder: Folder) -> ResultTable:
        return as_table(job.endpoint, job.provenance, results)

    def export(self, job: Job, results: Iterator[Result], folder: Folder, format: ResultFormat) -> Iterator[bytes]:
        return self.as_lines(job, results) if format == "jsonl" else super().export(job, results, folder, format)

    def custom_id(self, result: Result) -> object:
        return jsontext.parse(result.id)

    def as_lines(self, job: Job, results: Iterator[Result]) -> Iterator[bytes]:
        return (self._lines(job, group) for group in grouped(results, Result.size, _WRITE_BYTES))

    @abstractmethod
    def _lines(self, job: Job, results: Iterable[Result]) -> bytes: ...


@dataclass(frozen=True)
class BatchKind(RequestsKind):
    """A file of requests in, and files of replies out. `ignored` names the unknown fields of `POST /v1/batches`."""

    name = "batch"
    id_prefix = "batch_"

    input_file_id: str
    completion_window: str
    metadata: dict[str, str] | None = None
    skip_invalid_lines: bool = False
    output_seconds: int | None = None
    ignored: list[str] = field(default_factory=list)

    @property
    def retention_seconds(self) -> int | None:
        """The job holds a copy of its output files, so it expires too, after the longest time that they may last."""
        return LONGEST_EXPIRY_SECONDS if self.output_seconds else None

    def warnings(self) -> list[str]:
        return [f"The field {name!r} is unknown, and was ignored." for name in self.ignored]

    def plan(self, job: Job, planner: Planner, folder: Folder) -> Plan:
        for source in folder.inputs():
            return plan_batch(source.open(), job.endpoint, planner, folder.crew, self.skip_invalid_lines)
        raise BadInput(f"No such file: {self.input_file_id!r:.100}.", code="invalid_request", param="file_id")

    def write_results(self, job: Job, collected: Collected, folder: Folder) -> Written:
        counts = {"output": collected.tally.completed, "error": collected.tally.failed}
        ids = {role: new_id("file-") for role, count in counts.items() if count}
        seconds = self.output_seconds or folder.settings.retention_seconds
        with ExitStack() as stack:
            writers = {role: stack.enter_context(folder.write_file(file_id)) for role, file_id in ids.items()}
            # The download has every row. If one file has them all, that file is the download.
            both = stack.enter_context(folder.write("results")) if len(ids) == 2 else None
            for ok, results in groupby(collected.results, attrgetter("reply.ok")):
                for lines in self.as_lines(job, results):
                    writers["output" if ok else "error"].write(lines)
                    if both:
                        both.write(lines)
        files = {role: ResultFile(ids[role], writer, seconds) for role, writer in writers.items()}
        return Written(both or next(iter(writers.values())), job.report, files)

    def _lines(self, job: Job, results: Iterable[Result]) -> bytes:
        return result_lines(job.id, results)
