"""A snapshot of a stored job, and the interface that each kind of job implements."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypedDict

import msgspec

from headrace.base.errors import BadRequest
from headrace.base.options import as_json
from headrace.formats.tables import writing
from headrace.formats.tables.result_column import ResultFormat
from headrace.formats.tables.results import ResultTable
from headrace.jobs.endpoints import Body, Endpoint
from headrace.jobs.folder import Folder, Writer
from headrace.jobs.outcomes import verdicts
from headrace.jobs.outcomes.provenance import Provenance
from headrace.jobs.outcomes.tally import Tally
from headrace.jobs.outcomes.verdicts import Judge, RowFilter
from headrace.jobs.planning.known import EarlierAnswers
from headrace.jobs.planning.planner import Plan, Planner
from headrace.jobs.quality.evidence import Evidence
from headrace.jobs.records import Origin, Reply, Result
from headrace.jobs.report import JobReport
from headrace.jobs.waits import Wait


class Status(StrEnum):
    VALIDATING = "validating"
    IN_PROGRESS = "in_progress"
    FINALIZING = "finalizing"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLING = "cancelling"
    CANCELLED = "cancelled"
    EXPIRED = "expired"


class ErrorEntry(TypedDict):
    """One reason that a job failed, as `HeadraceError.as_entry` stored it."""

    code: str | None
    message: str
    param: str | None
    line: int | None


@dataclass(frozen=True, kw_only=True)
class Job:
    id: str
    owner: str
    name: str | None
    kind: "JobKind"
    endpoint: Endpoint
    model: str | None
    priority: int
    parent_id: str | None
    # The job whose answers this job reuses, and the job whose results are its input.
    reuse_id: str | None
    input_job_id: str | None
    # The job that this one does a part of the work for. No user sees such a part.
    part_of: str | None
    # What planning waits for: the input job's end, or a worker that reports the model's revision and context.
    awaits: Literal["input", "model"] | None
    # Whether its texts are cut to fit the context that a worker reports.
    needs_context: bool
    status: Status
    # The final status that assembly will set.
    ending: Status | None
    # Whether the job expired by its token budget, and not by the clock.
    over_budget: bool
    # Whether the job has waited several seconds for a coordinator.
    unattended: bool
    # Why planning or assembly was last deferred.
    wait: Wait | None
    # Whether some rows are still to be planned. The next round of them is due once the latest has ended.
    has_rounds: bool
    round_began_at: datetime | None
    round_ended_at: datetime | None
    fence: int
    attempts: int
    work_bytes: int
    pin: str | None
    # While a job other than a retry is being planned, this is the rows that had been read when some last started.
    total: int
    folded: int
    # The rows that needed no worker: kept by a retry, reused, or refused during planning.
    known: int
    # The tally is empty until the job ends. Until then, its shards hold the counts.
    tally: Tally
    report: JobReport
    errors: list[ErrorEntry] | None
    plan_key: str | None
    table_key: str | None
    outcomes_key: str | None
    download_bucket: str | None
    download_key: str | None
    output_file_id: str | None
    error_file_id: str | None
    stored_bytes: int
    created_at: datetime
    # What a chat template takes for now, if not `created_at`.
    prompt_time: datetime | None
    expires_at: datetime | None
    in_progress_at: datetime | None
    started_at: datetime | None
    finalizing_at: datetime | None
    cancelling_at: datetime | None
    ended_at: datetime | None

    @property
    def pinned(self) -> dict[str, Any]:
        """The model's revision and sampling defaults, as the job's first worker reported them."""
        return dict(json.loads(self.pin or "{}"))

    @property
    def origin(self) -> Origin:
        return Origin(self.id, self.model, self.pinned.get("revision"))

    @property
    def provenance(self) -> Provenance:
        return Provenance(self.origin, self.report.kept, self.kind.mixes_models)

    def label_in_replies(self, wanted: RowFilter) -> str | None:
        """The filter's label, if every row that has that label has it in its reply, spelled the same."""
        # A calibration may give a row another label, and grading may respell a classifier's.
        is_changed = self.report.calibration or (self.endpoint.gives_labels and self.report.gold_rows)
        return None if self.kind.labels is None or is_changed else wanted.label


@dataclass(frozen=True, kw_only=True)
class NewJob:
    """A job that has been asked for, and is not yet stored. A batch's model is unknown until its file is read."""

    owner: str
    kind: "JobKind"
    endpoint: Endpoint
    model: str | None = None
    name: str | None = None
    priority: int = 0
    # The stored files that the job reads, and their total size.
    inputs: Sequence[object] | None = None
    work_bytes: int = 0
    # A job that has rows is planned even if it is cancelled. A retry has them from the start.
    total: int = 0
    input_file_id: str | None = None
    input_job_id: str | None = None
    parent_id: str | None = None
    reuse_id: str | None = None
    part_of: str | None = None
    custom_ids: list[str] | None = None
    pin: str | None = None
    prompt_time: datetime | None = None
    window: timedelta | None = None
    window_enforced: bool = False


class Round(NamedTuple):
    """More of a job's rows. The round after it also waits for `part`, if there is one."""

    plan: Plan
    part: NewJob | None


class Collected(NamedTuple):
    """Every row's result, in input order, and what the collector noticed while sorting them."""

    results: Iterator[Result]
    tally: Tally
    # A few successful replies, which show the usual width of a vector.
    some_answers: list[Reply]
    prompts_cut: int = 0
    # The optional columns, such as `reasoning`, that some reply has a value for, whether asked for or not.
    extras: Sequence[str] = ()
    evidence: Evidence | None = None


class ResultFile(NamedTuple):
    """An OpenAI batch's output file or error file, and how long it is kept."""

    id: str
    content: Writer
    seconds: int | None


@dataclass
class Written:
    """What assembly wrote. `download` is None if the job's format cannot hold the result."""

    download: Writer | None
    report: JobReport
    files: dict[str, ResultFile] = field(default_factory=dict)


class JobKind(ABC):
    """What was asked, where the rows come from, and how the results are written."""

    name: ClassVar[str]
    id_prefix: ClassVar[str]
    # The first word of its webhook events' names, as in `batch.completed`.
    event_subject: ClassVar[str]
    # Without a copy of the input, a row that planning refused is refused in every retry too.
    keeps_its_input: ClassVar[bool]
    # Whether answers are checked against choices or a schema. A tally counts only the answers that were cut off.
    checks_answers: ClassVar[bool] = False

    # The format of the result that assembly writes.
    format: ResultFormat = "jsonl"
    output_uri: str | None = None
    token_budget: int | None = None
    metadata: dict[str, str] | None = None
    # What the model must support beside the job's endpoint, such as images.
    needs: Sequence[str] = ()
    # The allowed answers, if answers are labels. The list is empty for a classifier, which has its own.
    labels: list[str] | None = None
    min_confidence: float | None = None
    # The embedding model that may answer some rows.
    proxy: str | None = None

    @classmethod
    def load(cls, stored: object) -> Self:
        return msgspec.convert(stored, cls)

    def stored(self) -> dict[str, Any]:
        return as_json(self.settings)

    def warnings(self) -> list[str]:
        return []

    @property
    def settings(self) -> object:
        """The dataclass that holds what was asked."""
        return self

    @property
    @abstractmethod
    def row_params(self) -> Body:
        """The request fields that the job sets on every row."""

    @property
    def retention_seconds(self) -> int | None:
        """How long the job is kept after it ends, if it asked for an expiry."""
        return None

    @property
    def has_confidence(self) -> bool:
        return False

    @property
    def mixes_models(self) -> bool:
        """Whether the job has several models answer on purpose."""
        return False

    @property
    def starts_early(self) -> bool:
        """Whether rows may run before the plan is whole."""
        return True

    def dropped_proxy(self, parent: Job) -> str | None:
        """The parent's proxy, if this retry asks for another agreement and so keeps none of the proxy's answers."""
        return None

    def needs_context(self, *, is_retry: bool) -> bool:
        return False

    @abstractmethod
    def retried(self, job: Job, changes: Body) -> NewJob:
        """A retry of `job`, or BadRequest. `changes` always has `model`, `priority` and `params`."""

    @abstractmethod
    def plan(self, job: Job, planner: Planner, folder: Folder) -> Plan: ...

    @abstractmethod
    def plan_retry(self, job: Job, planner: Planner, folder: Folder, parent: Job, earlier: EarlierAnswers) -> Plan:
        """Keep the parent's answers that `earlier` accepts, and run the other rows again."""

    def plan_round(self, job: Job, planner: Planner, folder: Folder, part: Job | None) -> Round:
        """Plan more of the rows that a plan with `has_rounds` held back, or all of them if the job is ending."""
        raise NotImplementedError

    @abstractmethod
    def write_results(self, job: Job, collected: Collected, folder: Folder) -> Written: ...

    @abstractmethod
    def result_table(self, job: Job, results: Iterator[Result], folder: Folder) -> ResultTable:
        """The rows of `results`, which may be only some of the job's."""

    def export(self, job: Job, results: Iterator[Result], folder: Folder, format: ResultFormat) -> Iterator[bytes]:
        return writing.write(self.result_table(job, results, folder), format, folder.settings.scratch_dir)

    def judge(self, job: Job) -> Judge:
        return partial(verdicts.of_reply, job.endpoint)

    def evidence(self, job: Job) -> Evidence | None:
        """What gathers the results that the job's calibration will learn from, if it has one to fit."""
        return None

    def scored_part(self, job: Job, name: str | None, *, is_needed: bool) -> int | None:
        """The position in an answer of the scored property `name`, or of the only one. Raises BadRequest."""
        raise BadRequest("The job has no gold, so none of its rows is right or wrong.", param="gold")

    def custom_id(self, result: Result) -> object:
        return None
