"""How a job ended, for a caller who sees only the frame."""

from headrace.client.errors import JobFailed
from headrace.client.job import Job, JobError, output_columns
from headrace.client.progress import one_line

_SHOWN_ERRORS = 5


class JobWarning(UserWarning):
    """A result is not all that was asked for."""


def failure_of(job: Job) -> JobFailed:
    if job.status != "failed" or not job.errors:
        return JobFailed(f"{job.id} has no results: its status is {job.status}.", code=job.status)
    first = job.errors[0]
    message = f"{job.id} failed. {_causes(job.errors)}"
    return JobFailed(message, code=first.code, param=first.param, line=first.line)


def warnings_of(job: Job) -> list[str]:
    """Each warning names the job, since Python shows the same words only once."""
    counts = job.request_counts
    found = []
    if not job.has_results:
        found.append(f"{job.id} ended as {job.status} before any row ran, so no column was added.")
    elif job.status != "completed":
        found.append(f"{job.id} ended as {job.status}, with {counts.completed:,} of {counts.total:,} rows answered.")
    if counts.failed:
        column = output_columns(job).get("error", "error")
        summary = f"{counts.failed:,} of {counts.total:,} rows failed in {job.id}"
        found.append(f"{summary}, and the column {column!r} says why. {_causes(job.errors)}")
    found += [f"{job.id}: {warning}" for warning in job.warnings]
    return [one_line(text) for text in found]


def _causes(errors: list[JobError]) -> str:
    return " ".join(map(describe_error, errors[:_SHOWN_ERRORS]))


def describe_error(error: JobError) -> str:
    rows = f" ({error.count:,} rows)" if error.count > 1 else ""
    return f"{error.code}{rows}: {error.message}"
