"""An OpenAI batch: a file of requests in, and files of replies out."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any

from headrace.base.errors import BadInput
from headrace.base.ids import new_id
from headrace.jobs.batches.reading import plan_batch
from headrace.jobs.batches.requests import RequestsKind
from headrace.jobs.batches.writing import result_lines
from headrace.jobs.folder import Folder
from headrace.jobs.job import Collected, Job, ResultFile, Written
from headrace.jobs.planning.planner import Plan, Planner
from headrace.jobs.records import Result

LONGEST_EXPIRY_SECONDS = 30 * 86400


@dataclass(frozen=True)
class BatchKind(RequestsKind):
    """`ignored` has the request's unknown fields."""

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
        """It holds a copy of its outputs, so it goes too, once the longest expiry that they may have has passed."""
        return LONGEST_EXPIRY_SECONDS if self.output_seconds else None

    def shown(self) -> dict[str, Any]:
        warnings = [f"The field {name!r} is unknown, and was ignored." for name in self.ignored]
        return {"metadata": self.metadata, "warnings": warnings}

    def plan(self, job: Job, planner: Planner, folder: Folder) -> Plan:
        for source in folder.inputs():
            return plan_batch(source.open(), job.endpoint, planner, folder.settings, self.skip_invalid_lines)
        raise BadInput(f"No such file: {self.input_file_id!r:.100}.", code="invalid_request", param="file_id")

    def write_results(self, job: Job, collected: Collected, folder: Folder) -> Written:
        counts = {"output": collected.tally.completed, "error": collected.tally.failed}
        ids = {role: new_id("file-") for role, count in counts.items() if count}
        seconds = self.output_seconds or folder.settings.retention_seconds
        with ExitStack() as stack:
            writers = {role: stack.enter_context(folder.write_file(file_id)) for role, file_id in ids.items()}
            # The download has every row, so it is an object of its own only if neither file does.
            both = stack.enter_context(folder.write("results")) if len(ids) == 2 else None
            for ok, alike in groupby(collected.results, attrgetter("reply.ok")):
                for lines in self.as_lines(job, alike):
                    writers["output" if ok else "error"].write(lines)
                    if both:
                        both.write(lines)
        files = {role: ResultFile(ids[role], writer, seconds) for role, writer in writers.items()}
        return Written(both or next(iter(writers.values())), job.report, files)

    def _lines(self, job: Job, results: Iterable[Result]) -> bytes:
        return result_lines(job.id, results)
