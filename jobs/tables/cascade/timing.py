"""How long a cascade's rounds took, and how much time it saved."""

from datetime import datetime

from msgspec.structs import replace

from headrace.jobs.job import Job, Status
from headrace.jobs.quality.cascade.report import CascadeReport

# A round of fewer requests says little of the model's speed.
_LEAST_TIMED = 50


def with_round_timed(report: CascadeReport, job: Job, ended_at: datetime | None) -> CascadeReport:
    """A copy, in which the latest round has its seconds. They leave out the wait for the model to load."""
    if not (report.rounds and job.started_at and job.round_began_at and ended_at):
        return replace(report)
    seconds = (ended_at - max(job.started_at, job.round_began_at)).total_seconds()
    *earlier, latest = report.rounds
    return replace(report, rounds=[*earlier, replace(latest, seconds=max(seconds, 0))])


def with_time_saved(report: CascadeReport, job: Job) -> CascadeReport:
    """The model's time for the requests that it was spared, less all the time in which it was not answering."""
    is_own = report.job_id == job.id and report.requests
    if not (is_own and job.ending == Status.COMPLETED and job.in_progress_at and job.finalizing_at):
        return report
    report = with_round_timed(report, job, job.finalizing_at)
    # A round may have waited for a worker, or been too small to fill it. The quickest is most like a plain job.
    pace = min((each.seconds / each.requests for each in report.rounds if each.requests >= _LEAST_TIMED), default=0)
    spared = max(report.requests - sum(each.requests for each in report.rounds), 0) if report.proxy_rows else 0
    overhead = (job.finalizing_at - job.in_progress_at).total_seconds() - sum(each.seconds for each in report.rounds)
    return replace(report, seconds_saved=round(spared * pace - overhead, 1))
