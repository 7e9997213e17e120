"""A calibration through a job's life: fitted once, at assembly, and then inherited by each retry."""

from operator import attrgetter

from msgspec.structs import replace

from headrace.jobs.job import Job
from headrace.jobs.options import JobOptions
from headrace.jobs.quality.evidence import Evidence
from headrace.jobs.report import JobReport

# The options that a retry may change, and that the labels' biases depend on.
_WHAT_IS_ASKED = attrgetter("model", "prompt", "system", "instruct")
_UNFINISHED = (
    "The answers are not calibrated, since the job ended before the rows that calibration learns from had all run. "
    "A retry runs the rest, and calibrates every row."
)
_ASKS_OTHERWISE = (
    "Calibration is for one model and prompt, and this job has answers from more than one. The others' answers are "
    "not calibrated."
)


def with_fit(report: JobReport, evidence: Evidence | None) -> JobReport:
    """The report with its calibration fitted, if that is still to do, and with a warning if it changes no answer."""
    calibration = report.calibration
    if calibration is None:
        return report
    if evidence and not evidence.is_whole:
        calibration = replace(calibration, message=_UNFINISHED)
    elif evidence:
        from headrace.jobs.quality.fitting import fitted

        calibration = fitted(calibration, evidence.labels, evidence.gold, evidence.others)
    warnings = report.warnings if calibration.fit else [*report.warnings, calibration.message]
    return replace(report, calibration=calibration, warnings=warnings)


def inherit_calibration(report: JobReport, job_id: str, options: JobOptions, parent: Job, earlier: JobOptions) -> None:
    """Give a retry's report the calibration of its parent, whose options were `earlier`."""
    assert parent.report.calibration
    inherited = {parent.id, *(kept.job_id for kept in parent.report.kept)}
    sources = [job_id, *(kept.job_id for kept in report.kept)]
    asks_alike = _WHAT_IS_ASKED(options) == _WHAT_IS_ASKED(earlier)
    new_jobs = [source for source in sources if source not in inherited]
    calibration = report.calibration = parent.report.calibration.for_retry(parent.id, new_jobs, asks_alike=asks_alike)
    if not set(sources) <= set(calibration.jobs):
        report.warnings.append(_ASKS_OTHERWISE)
