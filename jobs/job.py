"""A job as it stood when it was read, and what its kind decides."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Self

from headrace.base.options import as_json
from headrace.formats.tables.output_column import ResultFormat
from headrace.formats.tables.results import ResultTable
from headrace.jobs.endpoints import Endpoint
from headrace.jobs.folder import Folder, Writer
from headrace.jobs.outcomes import verdicts
from headrace.jobs.outcomes.provenance import Provenance
from headrace.jobs.outcomes.tally import Tally
from headrace.jobs.outcomes.verdicts import Judge
from headrace.jobs.planning.known import EarlierAnswers
from headrace.jobs.planning.planner import Plan, Planner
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
    # The jobs whose answers it reuses, and whose results are its input.
    reuse_id: str | None
    input_job_id: str | None
    # What it needs before it can be planned: that input, or a worker to say which revision its model is at.
    awaits: Literal["input", "model"] | None
    status: Status
    # The status that assembly will give it.
    ending: Status | None
    # Whether it expired by its tokens, and not by the clock.
    over_budget: bool
    # Whether it has waited some seconds for a coordinator.
    unattended: bool
    # Why its planning or assembly was last put off.
    wait: Wait | None
    fence: int
    attempts: int
    work_bytes: int
    pin: str | None
    total: int
    folded: int
    # The rows that needed no worker: kept, reused, or refused while it was planned.
    known: int
    # Empty until it ends. Its shards hold the counts meanwhile.
    tally: Tally
    report: JobReport
    errors: list[dict[str, Any]] | None
    plan_key: str | None
    table_key: str | None
    outcomes_key: str | None
    download_bucket: str | None
    download_key: str | None
    output_file_id: str | None
    error_file_id: str | None
    stored_bytes: int
    created_at: datetime
    expires_at: datetime | None
    in_progress_at: datetime | None
    started_at: datetime | None
    finalizing_at: datetime | None
    cancelling_at: datetime | None
    ended_at: datetime | None

    @property
    def pinned(self) -> dict[str, Any]:
        """The revision and sampling defaults of its first worker."""
        return dict(json.loads(self.pin or "{}"))

    @property
    def origin(self) -> Origin:
        return Origin(self.id, self.model, self.pinned.get("revision"))

    @property
    def provenance(self) -> Provenance:
        return Provenance(self.origin, self.report.kept, self.kind.is_cascade)


@dataclass(frozen=True, kw_only=True)
class NewJob:
    """A job that has been asked for, and is not yet stored. A batch's model is unknown until its file is read."""

    owner: str
    kind: "JobKind"
    endpoint: Endpoint
    model: str | None = None
    name: str | None = None
    priority: int = 0
    # The stored files that it reads, and their size.
    inputs: Sequence[object] | None = None
    work_bytes: int = 0
    input_file_id: str | None = None
    input_job_id: str | None = None
    parent_id: str | None = None
    reuse_id: str | None = None
    custom_ids: list[str] | None = None
    pin: str | None = None
    window: timedelta | None = None
    window_enforced: bool = False


class Collected(NamedTuple):
    """Every row's result, in input order. `some_answers` are a few replies that are not errors.

    `extras` names what some reply holds beside its output, asked for or not.
    """

    results: Iterator[Result]
    tally: Tally
    some_answers: list[Reply]
    prompts_cut: int = 0
    extras: Sequence[str] = ()


class ResultFile(NamedTuple):
    """One of OpenAI's files: the `output` or the `error`."""

    id: str
    content: Writer
    seconds: int | None


@dataclass
class Written:
    """It has no `download` if the job's format cannot hold the result."""

    download: Writer | None
    report: JobReport
    files: dict[str, ResultFile] = field(default_factory=dict)


class JobKind(ABC):
    """What was asked, where the rows come from, and how the results are written."""

    name: ClassVar[str]
    id_prefix: ClassVar[str]
    # What its webhook events are called, ahead of the dot.
    event_subject: ClassVar[str]
    # If not, a row that was refused while it was planned is refused in every retry.
    keeps_its_input: ClassVar[bool]
    # Whether an answer can be flawed otherwise than by its length, which is all that a tally counts.
    checks_answers: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def load(cls, spec: dict[str, Any]) -> Self: ...

    def stored(self) -> dict[str, Any]:
        return as_json(self.settings)

    @abstractmethod
    def shown(self) -> dict[str, Any]:
        """Its `metadata`, `settings` and `warnings`, where it has them."""

    @abstractmethod
    def retried(self, job: Job, changes: dict[str, Any]) -> NewJob:
        """A retry of `job`, or BadRequest. `changes` always has `model`, `priority` and `params`."""

    @abstractmethod
    def plan(self, job: Job, planner: Planner, folder: Folder) -> Plan: ...

    @abstractmethod
    def plan_retry(self, job: Job, planner: Planner, folder: Folder, parent: Job, earlier: EarlierAnswers) -> Plan:
        """Keep the parent's answers that `earlier` accepts, and run the other rows again."""

    @abstractmethod
    def write_results(self, job: Job, collected: Collected, folder: Folder) -> Written: ...

    @abstractmethod
    def result_table(self, job: Job, results: Iterator[Result], folder: Folder) -> ResultTable: ...

    @abstractmethod
    def export(self, job: Job, results: Iterator[Result], folder: Folder, format: ResultFormat) -> Iterator[bytes]: ...

    @property
    @abstractmethod
    def row_params(self) -> dict[str, Any]:
        """The settings that it gives every row."""

    @property
    def format(self) -> ResultFormat:
        """That of the result which assembly writes."""
        return "jsonl"

    @property
    def output_uri(self) -> str | None:
        return None

    @property
    def token_budget(self) -> int | None:
        return None

    @property
    def retention_seconds(self) -> int | None:
        """How long the job is kept once it has ended, if it asked for an expiry."""
        return None

    @property
    def needs(self) -> list[str]:
        """What its model must do, beside serving its endpoint."""
        return []

    @property
    def min_confidence(self) -> float | None:
        return None

    @property
    def is_cascade(self) -> bool:
        """Whether the job is a retry of the doubtful rows."""
        return self.min_confidence is not None

    @property
    def settings(self) -> object:
        """The dataclass of what was asked."""
        return self

    @property
    def labels(self) -> list[str] | None:
        """Those that it names, if its answers are labels. A classifier has its own."""
        return None

    @property
    def has_confidence(self) -> bool:
        return False

    def allows_longer_answers(self, parent: Job) -> bool:
        """Of a retry. Where the earlier job set no one cap, any cap may."""
        cap, earlier = parent.endpoint.token_cap(self.row_params), parent.endpoint.token_cap(parent.kind.row_params)
        return cap is not None and (earlier is None or cap > earlier)

    def judge(self, job: Job) -> Judge:
        return partial(verdicts.of_reply, job.endpoint)

    def custom_id(self, result: Result) -> Any:
        return None
