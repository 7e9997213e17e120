"""An OpenAI batch: a file of requests in, and files of replies out."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from operator import attrgetter
from typing import Any, Self

import msgspec

from headrace.base.errors import BadInput, BadRequest
from headrace.base.ids import new_id
from headrace.jobs import jsontext
from headrace.jobs.batches.reading import plan_batch
from headrace.jobs.batches.writing import as_table, result_lines
from headrace.jobs.endpoints.column import ResultFormat
from headrace.jobs.endpoints.params import check_params
from headrace.jobs.folder import Folder
from headrace.jobs.frames import grouped
from headrace.jobs.job import Collected, Job, JobKind, ResultFile, Written
from headrace.jobs.planning.known import KnownAnswer
from headrace.jobs.planning.planner import Plan, Planner
from headrace.jobs.records import Result
from headrace.jobs.tables import writing
from headrace.jobs.tables.results import ResultTable

_CHUNK_BYTES = 256 * 2**10


@dataclass(frozen=True)
class BatchKind(JobKind):
    """`ignored` has the request's unknown fields, and `params` what a retry lays over each row."""

    name = "batch"
    id_prefix = "batch_"
    event_subject = "batch"
    keeps_its_input = False

    input_file_id: str
    completion_window: str
    metadata: dict[str, str] | None = None
    skip_invalid_lines: bool = False
    output_seconds: int | None = None
    ignored: list[str] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, spec: dict[str, Any]) -> Self:
        return msgspec.convert(spec, cls)

    def stored(self) -> dict[str, Any]:
        return asdict(self)

    def shown(self) -> dict[str, Any]:
        warnings = [f"The field {name!r} is unknown, and was ignored." for name in self.ignored]
        return {"metadata": self.metadata, "warnings": warnings}

    def retried(self, job: Job, changes: dict[str, Any]) -> Self:
        for name in changes:
            if name not in ("model", "params", "priority"):
                raise BadRequest("A batch's retry can change only model, params and priority.", param=name)
        check_params(job.endpoint, changes["params"])
        return replace(self, params=changes["params"])

    def plan(self, job: Job, planner: Planner, folder: Folder) -> Plan:
        for source in folder.inputs():
            return plan_batch(source.open(), job.endpoint, planner, folder.settings, self.skip_invalid_lines)
        raise BadInput(f"No such file: {self.input_file_id!r:.100}.", code="invalid_request", param="file_id")

    def plan_retry(self, job: Job, planner: Planner, folder: Folder, parent: Job, earlier: Iterator[Result]) -> Plan:
        origin = parent.origin
        for result in earlier:
            # A row that was refused while planning has no request to run.
            if not result.request or job.endpoint.is_whole(result.reply):
                planner.add_known(KnownAnswer.kept(result, origin))
                continue
            body = job.endpoint.overlaid(jsontext.parse(result.request), self.params)
            planner.add(result.row, result.id, body | {"model": job.model})
        return planner.finish(job.model)

    def write_results(self, job: Job, collected: Collected, folder: Folder) -> Written:
        counts = {"output": collected.tally.completed, "error": collected.tally.failed}
        ids = {role: new_id("file-") for role, count in counts.items() if count}
        seconds = self.output_seconds or folder.settings.retention_seconds
        with ExitStack() as stack:
            writers = {role: stack.enter_context(folder.write_file(file_id)) for role, file_id in ids.items()}
            # The download has every row, so it is an object of its own only if neither file does.
            both = stack.enter_context(folder.write("results")) if len(ids) == 2 else None
            for ok, alike in groupby(collected.results, attrgetter("reply.ok")):
                for lines in _as_lines(job, alike):
                    writers["output" if ok else "error"].write(lines)
                    if both:
                        both.write(lines)
        files = {role: ResultFile(ids[role], writer, seconds) for role, writer in writers.items()}
        return Written(both or next(iter(writers.values())), job.report, files)

    def result_table(self, job: Job, results: Iterator[Result], folder: Folder) -> ResultTable:
        return as_table(job.endpoint, job.credits, results)

    def export(self, job: Job, results: Iterator[Result], folder: Folder, format: ResultFormat) -> Iterator[bytes]:
        if format != "jsonl":
            return writing.write(self.result_table(job, results, folder), format, folder.settings.scratch_dir)
        return _as_lines(job, results)

    def custom_id(self, result: Result) -> Any:
        return jsontext.parse(result.id)


def _as_lines(job: Job, results: Iterator[Result]) -> Iterator[bytes]:
    return (result_lines(job.id, group) for group in grouped(results, Result.size, _CHUNK_BYTES))
