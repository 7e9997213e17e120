"""What a job with `agreement` has certified, and how far it has come."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, Self

from pydantic import BaseModel

from headrace.jobs.job import Job
from headrace.jobs.outcomes.tally import Tally
from headrace.jobs.quality.cascade import report
from headrace.jobs.quality.cascade.report import CONFIDENCE, CascadeReport
from headrace.jobs.quality.cascade.sizes import allowed_disagreements, percent

_NAMED_LABELS = 5
# A label is remarked on if the proxy would miss more than this share of its audited rows.
_VANISHING = 0.5


class LabelAgreement(BaseModel):
    """The model gave the label to `rows` of the audit. Unaudited, `agreed` of them would have had it too."""

    label: str
    rows: int
    agreed: int
    agreement: float


class Audit(BaseModel):
    """`sure_rows` are as sure as those that the proxy answers. It may have `tolerated` disagreements among them."""

    rows: int
    sure_rows: int
    disagreements: int
    tolerated: int
    agreement: float
    # The commonest first.
    labels: list[LabelAgreement]
    unseen_labels: list[str]

    @classmethod
    def of(cls, audit: report.Audit, choices: Sequence[str]) -> Self:
        labels = [
            LabelAgreement(label=label, rows=rows, agreed=rows - missed, agreement=1 - missed / rows)
            for label, rows, missed in audit.labels
        ]
        seen = {each.label for each in labels}
        unseen = [label for label in choices if label not in seen]
        figures = {"labels": labels, "unseen_labels": unseen, "agreement": 1 - audit.disagreements / audit.rows}
        return cls.model_validate(audit._asdict() | figures)


class Phase(BaseModel):
    """The rows and the time of one phase, or of one round of learning. `planning` comes between any two."""

    name: report.Phase | Literal["planning"]
    rows: int = 0
    rows_done: int = 0
    eta_seconds: float | None = None


class Agreement(BaseModel):
    """`reason` says why the model answers every row. `seconds_saved` is an estimate, and may be below 0."""

    target: float
    confidence: float
    proxy: str | None
    model_rows: int
    proxy_rows: int
    proxy_tokens: int
    audit: Audit | None
    reason: str | None
    seconds_saved: float | None
    message: str
    phase: Phase | None

    @classmethod
    def of(cls, job: Job, tally: Tally, phase: Phase | None = None) -> Self | None:
        cascade = job.report.cascade
        if cascade is None:
            return None
        return cls(
            target=cascade.target,
            confidence=CONFIDENCE,
            proxy=cascade.proxy,
            model_rows=tally.completed - cascade.proxy_rows,
            proxy_rows=cascade.proxy_rows,
            proxy_tokens=cascade.proxy_tokens,
            audit=cascade.audit and Audit.of(cascade.audit, job.kind.labels or ()),
            reason=cascade.reason,
            seconds_saved=cascade.seconds_saved,
            message=" ".join(_sentences(job, cascade, tally)),
            phase=phase,
        )

    def warnings(self, cascade: CascadeReport) -> Iterator[str]:
        if self.reason and self.target < 1 and cascade.rows:
            yield self.message
        if not (self.audit and self.proxy_rows):
            return
        if cascade.is_mixed:
            yield "The answers are from more than one model or prompt, so the target is not certified for them all."
        lost = [each for each in self.audit.labels if each.agreement < _VANISHING]
        if lost:
            listed = _listed([f"{each.label!r:.80} ({each.agreed:,} of {each.rows:,} kept)" for each in lost])
            yield (
                f"In the audit, the proxy gave another label to most rows of {listed}. The target is for all rows "
                "together, so a rare label can be lost within it. A retry with a higher target loses fewer."
            )
        if self.audit.unseen_labels:
            listed = _listed([f"{label!r:.80}" for label in self.audit.unseen_labels])
            yield f"The audit saw no row of {listed}, so the proxy may have given any such rows another label."


def _listed(names: list[str]) -> str:
    more = len(names) - _NAMED_LABELS
    return ", ".join(names[:_NAMED_LABELS]) + (f" and {more:,} more" if more > 0 else "")


def _sentences(job: Job, cascade: CascadeReport, tally: Tally) -> Iterator[str]:
    if cascade.reason:
        yield f"The model answers every row, since {cascade.reason}."
    elif not cascade.is_decided and job.ended_at:
        yield "The job ended before its audit did, so the proxy answered no row."
    elif not cascade.is_decided:
        yield "The audit will fix how many rows the proxy answers."
    elif cascade.audit:
        yield from _promise(job, cascade, cascade.audit.allowed, tally)
        yield "That is agreement with the model, and not accuracy."


def _promise(job: Job, cascade: CascadeReport, allowed: int, tally: Tally) -> Iterator[str]:
    sure, model = f"With {percent(CONFIDENCE)} confidence", f"'{cascade.model}'"
    if cascade.is_mixed:
        yield f"{sure}, the proxy gave at most {allowed:,} rows another label than {model} would in {cascade.job_id}."
        return
    labelled = max(tally.completed - job.report.flagged, allowed, 1)
    promise = f"{sure}, at least {percent(cascade.target)} of the labels"
    if not job.ended_at:
        yield f"{promise} will be those that {model} would give."
    elif allowed <= allowed_disagreements(labelled, cascade.target):
        yield f"{promise} are those that {model} would give."
    else:
        share = math.floor(1000 * (1 - allowed / labelled)) / 1000
        yield f"{promise} will be those that {model} would give, once a retry has run the rows that have none."
        yield f"Until then, the share is at least {percent(share)}."
