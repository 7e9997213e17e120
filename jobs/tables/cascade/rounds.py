"""Plans a cascade's next round. This module is slow to import.

A round changes nothing that an earlier round stored, so one that is cut short is simply planned again.
"""

from collections.abc import Callable, Iterator
from functools import cache

import msgspec

from headrace.base import versions
from headrace.formats.frames import Frames
from headrace.jobs.folder import Folder
from headrace.jobs.job import Job, NewJob, Round, Status
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes.replies import ReplyReader
from headrace.jobs.planning.known import KnownAnswer
from headrace.jobs.planning.planner import Planner
from headrace.jobs.quality.cascade.learner import Ask, Decision, Learner
from headrace.jobs.quality.cascade.report import Phase, RoundReport
from headrace.jobs.quality.cascade.sizes import why_no_proxy
from headrace.jobs.quality.cascade.vectors import Block
from headrace.jobs.records import Origin
from headrace.jobs.tables.cascade import proxy
from headrace.jobs.tables.cascade.holding import HELD, HeldRow
from headrace.jobs.tables.cascade.timing import with_round_timed

_LEARNER = Frames(Learner, versions.LEARNER)


class Rounds:
    """`part` is the job that embeds the rows, once there is one. `new_job` makes a job of the same owner."""

    def __init__(
        self, job: Job, options: JobOptions, part: Job | None, folder: Folder, new_job: Callable[[JobOptions], NewJob]
    ) -> None:
        assert job.report.cascade and job.report.cascade.files
        self._job = job
        self._options = options
        self._part = part
        self._folder = folder
        self._new_job = new_job
        self._report = with_round_timed(job.report.cascade, job, job.round_ended_at)
        self._files = job.report.cascade.files
        self._proxy = str(self._report.proxy)
        if self._files.learner:
            (self._learner,) = _LEARNER.read(folder.read(self._files.learner))
        else:
            self._learner = Learner(options.labels, self._report.target, options.seed, self._report.rows)

    def plan(self, planner: Planner) -> Round:
        report, part = self._report, self._part
        if self._job.ending:
            # The rows are planned all the same, so that each has an outcome. The phase stays where the job stopped.
            return self._last(planner, iter(()))
        if reason := why_no_proxy(report.rows, len(self._options.labels), report.target):
            return self._decided(planner, Decision(reason))
        if part is None:
            return self._embedding(planner)
        if not (part.status == Status.COMPLETED and part.report.vector_width):
            return self._decided(planner, Decision(f"the proxy gave no vectors. {_fault_of(part)}"))
        report.proxy_tokens = part.tally.input_tokens
        is_folded = self._options.endpoint.has_one_answer(self._options.row_params)
        report.requests = part.total - (part.folded if is_folded else 0)
        step = self._learner.step(self._vectors, self._model_labels())
        return self._asking(planner, step) if isinstance(step, Ask) else self._decided(planner, step)

    def _embedding(self, planner: Planner) -> Round:
        files = self._files
        new = self._new_job(proxy.embedding_options(self._job, self._proxy, self._folder))
        part = self._folder.reading(new, files.texts, files.texts_bytes)
        return self._round(planner, "embedding", part)

    def _vectors(self) -> Iterator[Block]:
        assert self._part
        return proxy.blocks(self._part, self._folder, len(self._options.labels))

    def _model_labels(self) -> dict[int, int]:
        places = {label: place for place, label in enumerate(self._options.labels)}
        reader = ReplyReader(self._options)
        wanted = self._learner.asked_rows()
        answers = ((each.row, reader.read(each)) for each in self._folder.round_results() if each.row in wanted)
        return {row: places[answer.output] for row, answer in answers if not answer.error}

    def _asking(self, planner: Planner, ask: Ask) -> Round:
        for row in self._held():
            if row.key in ask.keys:
                _run(planner, row)
        with self._folder.write_working("learner") as saved:
            saved.write(_LEARNER.pack([self._learner]))
        self._report.files = msgspec.structs.replace(self._files, learner=saved.key)
        return self._round(planner, ask.phase)

    def _decided(self, planner: Planner, decision: Decision) -> Round:
        report = self._report
        report.phase, report.reason, report.audit = "finishing", decision.reason, decision.audit
        return self._last(planner, self._learner.proxy_answers(self._vectors, decision))

    def _last(self, planner: Planner, proxy_answers: Iterator[tuple[int, int]]) -> Round:
        """Plan every row that is still held. `proxy_answers` are in the same order as those."""
        asked = self._learner.asked()
        origin = Origin(self._job.id, self._proxy, self._part.origin.revision if self._part else None)
        reply_of = cache(lambda label: proxy.reply_of(self._proxy, self._options.labels[label]))
        number, label = next(proxy_answers, (0, 0))
        for row in self._held():
            if row.number == number:
                planner.add_known(KnownAnswer(row.number, row.id, reply_of(label), row.request, origin))
                self._report.proxy_rows += 1
                number, label = next(proxy_answers, (0, 0))
            elif row.key not in asked:
                _run(planner, row)
        self._report.files = None
        return self._round(planner, self._report.phase)

    def _held(self) -> Iterator[HeldRow]:
        return HELD.read(self._folder.read(self._files.held))

    def _round(self, planner: Planner, phase: Phase, part: NewJob | None = None) -> Round:
        plan, report = planner.finish(self._job.model), self._report
        report.phase = phase
        if not (part or self._job.ending):
            rows = plan.rows - report.proxy_rows
            report.rounds = [*report.rounds, RoundReport(rows, rows - plan.folded)]
        plan.report = msgspec.structs.replace(self._job.report, cascade=report)
        plan.has_rounds = report.files is not None
        return Round(plan, part)


def _run(planner: Planner, row: HeldRow) -> None:
    planner.add(row.number, row.id, msgspec.json.decode(row.request))


def _fault_of(part: Job) -> str:
    if part.errors:
        return part.errors[0]["message"].removesuffix(".")
    return f"Its rows failed with {', '.join(part.tally.causes) or 'replies that cannot be read'}"
