"""A table job: a prompt over each row of a table, and the same table back with more columns."""

import json
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Self

import msgspec

from headrace.base import versions
from headrace.base.errors import BadRequest, PastXlsxLimit
from headrace.base.options import Retry
from headrace.formats.tables import writing
from headrace.formats.tables.columns import check_columns
from headrace.formats.tables.metadata import of_first_rows
from headrace.formats.tables.reading import read_table
from headrace.formats.tables.results import ResultTable
from headrace.formats.tables.table import Table, load
from headrace.jobs.endpoints import Body
from headrace.jobs.endpoints.kinds import IMAGES
from headrace.jobs.folder import Folder, Writer
from headrace.jobs.job import Collected, Job, JobKind, NewJob, Round, Written
from headrace.jobs.option_info import retried_as
from headrace.jobs.options import JobOptions
from headrace.jobs.outcomes.answers import Answers, usual_width
from headrace.jobs.outcomes.joining import of_table
from headrace.jobs.outcomes.replies import ReplyReader
from headrace.jobs.outcomes.tally import Tally
from headrace.jobs.outcomes.verdicts import Judge
from headrace.jobs.planning.known import EarlierAnswers
from headrace.jobs.planning.planner import Plan, Planner
from headrace.jobs.prompts.fitting import Fitter
from headrace.jobs.prompts.prefixes import Prefixes
from headrace.jobs.prompts.prompter import PromptModel
from headrace.jobs.quality.calibration import Calibration
from headrace.jobs.quality.cascade.report import CascadeReport
from headrace.jobs.quality.evidence import Evidence
from headrace.jobs.quality.gold import check_prompt_lacks_gold
from headrace.jobs.quality.parts import Parts
from headrace.jobs.quality.review_gold import review_warnings, with_review_gold
from headrace.jobs.records import Result
from headrace.jobs.tables.calibrating import inherit_calibration, with_fit
from headrace.jobs.tables.cascade.holding import Holder
from headrace.jobs.tables.cascade.inheriting import inherited_cascade, mixes_requests
from headrace.jobs.tables.cascade.timing import with_time_saved
from headrace.jobs.tables.checks import check_options
from headrace.jobs.tables.encoding import Reading, encoded_table, reader_of
from headrace.jobs.tables.examples import check_examples_have
from headrace.jobs.tables.planning import added_columns, plan_table
from headrace.jobs.window import window_of

PART_ROWS = 250_000


class TableKind(JobKind):
    name = "table"
    id_prefix = "job_"
    event_subject = "job"
    keeps_its_input = True
    checks_answers = True

    def __init__(self, options: JobOptions) -> None:
        self.spec = options
        self.format = options.format
        self.output_uri = options.output.uri
        self.token_budget = options.max_total_tokens
        self.min_confidence = options.min_confidence
        self.proxy = options.agreement.proxy if options.agreement else None
        self.needs = [IMAGES] if options.images else []
        self.labels = [] if options.endpoint.gives_labels else options.labels or None

    @classmethod
    def asked(cls, options: JobOptions) -> Self:
        """The kind for a new job, or BadRequest. The format is stored, so that a later default cannot change it."""
        check_options(options)
        return cls(replace(options, output=replace(options.output, format=options.format)))

    @classmethod
    def load(cls, stored: object) -> Self:
        return cls(msgspec.convert(stored, JobOptions))

    def new_job(self, owner: str) -> NewJob:
        options = self.spec
        return NewJob(
            owner=owner,
            kind=self,
            endpoint=options.endpoint,
            model=options.model,
            name=options.name,
            priority=options.priority,
            reuse_id=options.reuse,
            window=window_of(options.completion_window) if options.completion_window else None,
            window_enforced=bool(options.completion_window),
        )

    @property
    def settings(self) -> JobOptions:
        return self.spec

    def shown_settings(self) -> dict[str, object]:
        """The stored options, but for a review's snapshot, which is no option."""
        return {name: value for name, value in self.stored().items() if name != "review"}

    def warnings(self) -> list[str]:
        return review_warnings(self.spec)

    @property
    def row_params(self) -> Body:
        return self.spec.row_params

    @property
    def has_confidence(self) -> bool:
        return "confidence" in self.spec.extras()

    @property
    def mixes_models(self) -> bool:
        return self.min_confidence is not None or self.spec.agreement is not None

    @property
    def starts_early(self) -> bool:
        """Grades and rounds need the report, which comes with the whole plan."""
        return not (self.spec.gold or self.spec.agreement)

    def dropped_proxy(self, parent: Job) -> str | None:
        return None if self.inherited_cascade(parent) else parent.kind.proxy

    def inherited_cascade(self, parent: Job) -> CascadeReport | None:
        return inherited_cascade(self.spec, parent, parent.kind.spec) if isinstance(parent.kind, TableKind) else None

    def judge(self, job: Job) -> Judge:
        return self.reader(job).judge

    def reader(self, job: Job, extras: Collection[str] | None = None) -> ReplyReader:
        """`extras` names the optional columns, if they are not just those that the job asked for."""
        return reader_of(self.spec, job.report, job.id, self.spec.extras() if extras is None else extras)

    def evidence(self, job: Job) -> Evidence | None:
        calibration = job.report.calibration
        if calibration is None or calibration.is_fitted:
            return None
        return Evidence(self.spec, calibration, job.id, job.total, job.report.gold_rows)

    def scored_part(self, job: Job, name: str | None, *, is_needed: bool) -> int | None:
        if not self.spec.gold:
            return super().scored_part(job, name, is_needed=is_needed)
        return Parts(self.spec).scored_one(self.spec, name, is_needed=is_needed)

    def retried(self, job: Job, changes: Body) -> NewJob:
        stored = self.stored()
        kept = {name: stored[name] for name in [*retried_as(Retry.FIXED, Retry.INHERITED), "review"]}
        # The format is inherited, but not the S3 prefix, which holds the earlier job's result.
        kept["output"] = {"format": self.format}
        params = job.endpoint.overlaid(self.spec.params, changes["params"])
        budget = changes.get("max_total_tokens", self.token_budget) or None
        if "agreement" in changes:
            changes = changes | {"agreement": {"proxy": self.proxy} | changes["agreement"]}
        retry = self.asked(msgspec.convert(kept | changes | {"params": params, "max_total_tokens": budget}, JobOptions))
        if retry.spec.samples != self.spec.samples:
            raise BadRequest("A retry cannot change n, since its result has the same columns.", param="params.n")
        if job.endpoint.has_one_shape and (retry.spec.model != job.model or "dimensions" in changes["params"]):
            raise BadRequest("Vectors from two models, or of two widths, cannot share a result.", param="model")
        # A new prompt that names an unknown column is refused before the retry is made.
        columns = job.report.columns
        added = [name for name in retry.spec.names(columns) if name not in self.spec.names(columns)]
        check_columns(added, columns)
        check_examples_have(added, retry.spec)
        check_prompt_lacks_gold(retry.spec, columns)
        return retry.new_job(job.owner)

    def plan(self, job: Job, planner: Planner, folder: Folder) -> Plan:
        if job.input_job_id:
            table = folder.upstream()
        else:
            table = read_table(folder.inputs(), self.spec.columns(), self.spec.read, folder.settings, typed=True)
        plan = self._plan(job, with_review_gold(table, self.spec), planner, folder, folder.prefixes(self.spec))
        if self.spec.calibrate:
            plan.report.calibration = Calibration(jobs=[job.id, *(kept.job_id for kept in plan.report.kept)])
        return plan

    def plan_retry(self, job: Job, planner: Planner, folder: Folder, parent: Job, earlier: EarlierAnswers) -> Plan:
        prefixes = folder.prefixes(self.spec)
        # An embedding job's retry cannot change its model, though the model may have been renamed.
        if parent.tally.completed and (job.endpoint.has_one_shape or job.model == parent.model):
            prefixes = prefixes.as_before(parent.report.prefixes, parent.id)
        plan = self._plan(
            job, copy_of(parent, folder), planner, folder, prefixes, earlier, self.inherited_cascade(parent)
        )
        plan.report.gold_rows, plan.report.model_labels = parent.report.gold_rows, parent.report.model_labels
        assert isinstance(parent.kind, TableKind)
        if parent.report.calibration:
            inherit_calibration(plan.report, job.id, self.spec, parent, parent.kind.spec)
        if plan.report.cascade:
            plan.report.cascade.is_mixed = mixes_requests(self.spec, parent, parent.kind.spec)
        return plan

    def _plan(
        self,
        job: Job,
        table: Table,
        planner: Planner,
        folder: Folder,
        prefixes: Prefixes,
        earlier: EarlierAnswers | None = None,
        inherited: CascadeReport | None = None,
    ) -> Plan:
        is_retry = earlier is not None
        tokenizer = folder.tokenizer() if self.needs_tokenizer(is_retry=is_retry) else None
        model = PromptModel(tokenizer, prefixes, labels=() if is_retry else folder.model_labels(self.spec))
        if model.tokenizer and self.needs_context(is_retry=is_retry):
            model = model._replace(fitter=Fitter(self.spec, folder.settings, model.tokenizer, folder.context()))
        holder = Holder(folder) if self.spec.agreement and not inherited else None
        with folder.write("table") as copy:
            plan = plan_table(table, self.spec, planner, copy, folder.crew, earlier, model, holder)
        plan.table_key, plan.report.cascade = copy.key, inherited
        if holder:
            holder.add_to(plan, job.id, self.spec)
        return plan

    def plan_round(self, job: Job, planner: Planner, folder: Folder, part: Job | None) -> Round:
        from headrace.jobs.tables.cascade.rounds import Rounds

        return Rounds(job, self.spec, part, folder, lambda spec: self.asked(spec).new_job(job.owner)).plan(planner)

    def needs_tokenizer(self, *, is_retry: bool) -> bool:
        """A retry needs none for `chunk`, since the earlier job's copy of the table is already split."""
        truncate = self.spec.truncate
        counts_tokens = truncate and (truncate.max_tokens or truncate.fits_context)
        return bool(counts_tokens or (self.spec.chunk and not is_retry))

    def needs_context(self, *, is_retry: bool) -> bool:
        truncate = self.spec.truncate
        return bool(truncate and truncate.fits_context) if is_retry else self.spec.fits_context

    def write_results(self, job: Job, collected: Collected, folder: Folder) -> Written:
        width = usual_width(self.spec, collected.some_answers)
        report = with_fit(job.report, collected.evidence)
        cascade = report.cascade and with_time_saved(report.cascade, job)
        job = replace(job, report=msgspec.structs.replace(report, vector_width=width, cascade=cascade))
        extras = {*self.spec.extras(), *collected.extras}
        if collected.prompts_cut:
            extras.add("truncated")
        reading = Reading.of(self.spec, job.report, job.provenance, extras)
        answers = reading.answers()
        table = encoded_table(copy_of(job, folder), reading, answers, collected.results, folder.crew)
        download = unwritten = None
        try:
            if self.output_uri is None:
                download = self._write(folder.write("results"), table, folder)
            else:
                download = self._write_under(self.output_uri, job, table, collected.tally, width, folder)
        except PastXlsxLimit as error:
            # The job still completes, and its answers can be downloaded in any other format.
            unwritten = error.message
            deque(table.chunks, 0)  # Reading the remaining results is what stores and counts them.
        report = msgspec.structs.replace(
            job.report,
            output_columns=added_columns(answers, job.report.detected or {}),
            warnings=[*job.report.warnings, *answers.labels.warnings()],
            flagged=answers.flagged,
            answer_counts=answers.answer_counts.stored(),
            grades=answers.grades and answers.grades.counts(),
            unwritten=unwritten,
        )
        return Written(download, report)

    def _write_under(
        self, uri: str, job: Job, table: ResultTable, tally: Tally, width: int | None, folder: Folder
    ) -> Writer:
        """Write the result in parts, and then `_manifest.json`, into the user's bucket."""
        parts = []
        # Parts are the same on every attempt, so a repeated assembly overwrites them harmlessly.
        for number, part in enumerate(table.parts(PART_ROWS)):
            name = f"part-{number:05d}-{job.id}.{self.format}"
            size = self._write(folder.write_under(uri, name), part, folder).size
            parts.append({"name": name, "rows": part.rows_read, "bytes": size})
        manifest = {
            "format_version": versions.MANIFEST.version,
            "job_id": job.id,
            "status": job.ending,
            "counts": {"total": job.total, "completed": tally.completed, "failed": tally.failed},
            "model": {"name": job.model, **job.pinned},
            "kept_from": [kept._asdict() for kept in job.provenance.kept],
            "proxy_rows": job.report.cascade.proxy_rows if job.report.cascade else 0,
            "settings": self.shown_settings(),
            "columns": table.names if self.format == "parquet" else table.text_names,
            "vector_width": width,
            "parts": parts,
        }
        with folder.write_under(uri, "_manifest.json") as written:
            written.write(json.dumps(manifest, indent=2).encode())
        return written

    def _write(self, writer: Writer, table: ResultTable, folder: Folder) -> Writer:
        with writer:
            for data in writing.write(table, self.format, folder.settings.scratch_dir):
                writer.write(data)
        return writer

    def result_table(self, job: Job, results: Iterator[Result], folder: Folder) -> ResultTable:
        report = job.report
        # The result keeps the columns that the job ended with, though a later release may know more.
        named = report.output_columns
        answers = Answers(self.reader(job, named), report.columns, job.provenance, named)
        return of_table(copy_of(job, folder), report.columns, answers, results)


def copy_of(job: Job, folder: Folder) -> Table:
    table = load(folder.read(job.table_key), job.report.detected or {})
    table.schema = of_first_rows(table.schema, job.total)
    return table
