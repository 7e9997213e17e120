"""A job's score against its gold, and the comparison of two jobs."""

from statistics import fmean
from typing import Any, Literal, Self

from pydantic import BaseModel

from headrace.jobs.job import Job
from headrace.jobs.quality import calibration
from headrace.jobs.quality.comparing import Change, Changes, ShownRow
from headrace.jobs.quality.grades import PartCounts
from headrace.jobs.quality.statistics import label_metrics, mcnemar_p_value, wilson_interval

_SIGNIFICANT = 0.05


class Accuracy(BaseModel):
    """`interval` is Wilson's, at 95%. With no `rows`, there is neither figure."""

    rows: int
    correct: int
    accuracy: float | None
    interval: tuple[float, float] | None


def accuracy_fields(rows: int, right: int) -> dict[str, Any]:
    accuracy, interval = (right / rows, wilson_interval(right, rows)) if rows else (None, None)
    return {"rows": rows, "correct": right, "accuracy": accuracy, "interval": interval}


class LabelScore(BaseModel):
    """`rows` have the label as their gold, and `given` as their answer. The `correct` ones have it as both."""

    label: str
    rows: int
    given: int
    correct: int
    precision: float
    recall: float
    f1: float


class Confusion(BaseModel):
    """`gold` and `label` are filters for `/rows`."""

    gold: str
    label: str
    rows: int


class PartScore(Accuracy):
    """The figures about labels are empty for an answer that is not one."""

    macro_f1: float | None = None
    labels: list[LabelScore] = []
    confusions: list[Confusion] = []


def _of_labels(part: PartCounts) -> dict[str, Any]:
    labels = [
        LabelScore(
            label=each.label,
            rows=each.right + each.missed,
            given=each.right + each.wrongly_given,
            correct=each.right,
            **metrics._asdict(),
        )
        for each, metrics in zip(part.labels, label_metrics(part.labels), strict=True)
    ]
    return {
        "macro_f1": fmean(label.f1 for label in labels) if labels else None,
        "labels": sorted(labels, key=lambda label: -label.rows),
        "confusions": [Confusion(gold=gold, label=label, rows=rows) for gold, label, rows in part.confusions],
    }


class Threshold(Accuracy):
    """The scored rows with at least this confidence, and their `share` of all the scored rows."""

    confidence_from: float
    share: float


class Calibration(BaseModel):
    """The accuracies are of the `rows` that it learned from. `biases` has what is added to each label's log score."""

    applied: bool
    message: str
    rows: int
    accuracy_before: float | None
    accuracy_in_folds: float | None
    biases: dict[str, float] | None

    @classmethod
    def of(cls, stored: calibration.Calibration, labels: list[str]) -> Self:
        return cls(
            applied=stored.fit is not None,
            message=stored.message,
            rows=stored.rows,
            accuracy_before=stored.right_before / stored.rows if stored.rows else None,
            accuracy_in_folds=stored.right_after / stored.rows if stored.rows else None,
            biases=dict(zip(labels, stored.fit.biases, strict=True)) if stored.fit else None,
        )


class Score(PartScore):
    """A row is correct if all its scored `properties` are. `unanswered` rows failed or were flagged, and are wrong."""

    unanswered: int
    properties: dict[str, PartScore]
    thresholds: list[Threshold]
    calibration: Calibration | None

    @classmethod
    def of(cls, job: Job) -> Self | None:
        grades, calibrated = job.report.grades, job.report.calibration
        if grades is None:
            return None
        parts = [part for part in grades.parts if part.rows]
        labels = list(map(_of_labels, parts))
        return cls(
            **accuracy_fields(grades.rows, grades.right),
            **(labels[0] if len(parts) == 1 else {}),
            unanswered=grades.unanswered,
            properties={
                part.name: PartScore(**accuracy_fields(part.rows, part.right), **of_labels)
                for part, of_labels in zip(parts, labels, strict=True)
                if part.name is not None
            },
            thresholds=[
                Threshold(confidence_from=confidence, share=rows / grades.rows, **accuracy_fields(rows, right))
                for confidence, rows, right in grades.kept
            ],
            calibration=calibrated and Calibration.of(calibrated, job.kind.labels or []),
        )


class Comparison(BaseModel):
    """`fixed` rows are wrong in A and right in B, and `broken` the reverse. Without gold, all after `scored` are null.

    `better` names a job only if it is ahead by more than chance would explain.
    """

    rows: int
    agreement: float
    differing: int
    message: str
    scored: int
    accuracy_a: float | None = None
    accuracy_b: float | None = None
    interval_a: tuple[float, float] | None = None
    interval_b: tuple[float, float] | None = None
    fixed: int | None = None
    broken: int | None = None
    p_value: float | None = None
    better: Literal["a", "b"] | None = None

    @classmethod
    def of(cls, changes: Changes) -> Self:
        rows, scored, fixed, broken = changes.rows, changes.scored, changes.fixed, changes.broken
        same = rows - changes.differing
        message = f"The jobs agree on {same:,} of the {rows:,} rows that both ran ({same / rows:.1%})."
        common = {"rows": rows, "agreement": same / rows, "differing": changes.differing, "scored": scored}
        if not scored:
            return cls(
                **common, message=f"{message} To learn which is better, give both jobs gold for some of those rows."
            )
        right_in_a, right_in_b = changes.right_in_a, changes.right_in_a + fixed - broken
        a, b = right_in_a / scored, right_in_b / scored
        p_value = mcnemar_p_value(fixed, broken)
        message += (
            f" Of the {scored:,} with gold, A has {a:.1%} right and B has {b:.1%}: B fixed {fixed:,} and broke "
            f"{broken:,}. {_verdict(fixed, broken, p_value)}"
        )
        return cls(
            **common,
            message=message,
            accuracy_a=a,
            accuracy_b=b,
            interval_a=wilson_interval(right_in_a, scored),
            interval_b=wilson_interval(right_in_b, scored),
            fixed=fixed,
            broken=broken,
            p_value=p_value,
            better=("b" if fixed > broken else "a") if p_value < _SIGNIFICANT else None,
        )


class ComparedAnswer(BaseModel):
    output: object
    error: str | None
    confidence: float | None
    correct: bool | None


class ChangedRow(BaseModel):
    """`row` is the row's number in the input. `cells` has what the prompts use, as text that may be cut."""

    id: str
    row: int
    cells: dict[str, str]
    gold: object
    change: Change | None
    a: ComparedAnswer
    b: ComparedAnswer

    @classmethod
    def of(cls, shown: ShownRow) -> Self:
        row, piece = shown.place
        a, b = (ComparedAnswer(**answer._asdict()) for answer in (shown.a, shown.b))
        return cls(id=f"row_{row}_{piece}", row=row, cells=shown.cells, gold=shown.gold, change=shown.change, a=a, b=b)


def _verdict(fixed: int, broken: int, p_value: float) -> str:
    if fixed == broken:
        return "Neither is better on these rows."
    ahead = "B" if fixed > broken else "A"
    if p_value < _SIGNIFICANT:
        shown = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
        return f"{ahead} is better, by more than chance would explain ({shown})."
    return f"{ahead} is ahead, but that could be chance (p = {p_value:.2g}). More gold rows would tell."
