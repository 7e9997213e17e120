"""What a job must be before its answers can be reviewed or compared. `verb` and `participle` say which is asked."""

from headrace.base.errors import BadRequest, Conflict
from headrace.jobs.job import Job
from headrace.jobs.options import JobOptions
from headrace.jobs.tables.kind import TableKind


def table_kind_of(job: Job, participle: str) -> TableKind:
    if not isinstance(job.kind, TableKind):
        raise BadRequest(f"{job.id} is a batch, and only table jobs can be {participle}.")
    return job.kind


def check_has_one_text(job: Job, options: JobOptions, verb: str) -> None:
    if options.has_several_answers:
        raise BadRequest(f"{job.id} has several answers a row. To {verb} it, submit it with vote and reuse.")
    if "gold" not in options.endpoint.table_takes:
        raise BadRequest(f"The answers of {job.id} are numbers, from the task {options.task}, and not text.")


def check_has_results(job: Job, participle: str) -> None:
    if job.outcomes_key is None:
        advice = "Its errors say why." if job.ended_at else f"It can be {participle} once it has ended."
        raise Conflict(f"{job.id} is {job.status}, and has no results. {advice}")
