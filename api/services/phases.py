"""How far a job with `agreement` has come in its present phase, and how long any rows will take."""

from headrace.api.wire.agreement import Phase
from headrace.jobs.job import Job, Status
from headrace.jobs.outcomes.tally import Tally

# An engine's first rows finish slowly while its batch fills, and an ETA from them would be hours too long.
_LEAST_ROWS_FOR_ETA = 30


def seconds_left(done: int, left: int, rate: float | None) -> float | None:
    """`done` counts the rows that the rate comes from."""
    return left / rate if rate and done >= min(_LEAST_ROWS_FOR_ETA, left) else None


def phase_of(job: Job, at_work: Job, tally: Tally, rate: float | None) -> Phase | None:
    """`tally` and `rate` are those of `at_work`, which is the proxy's job while that reads the rows."""
    cascade = job.report.cascade
    if not (cascade and cascade.job_id == job.id and job.status == Status.IN_PROGRESS):
        return None
    if at_work.part_of:
        rows, done = cascade.rows, tally.rows
    elif cascade.rounds and not job.round_ended_at:
        *earlier, latest = cascade.rounds
        rows, done = latest.rows, tally.rows - job.known - sum(each.rows for each in earlier)
    else:
        return Phase(name="planning")
    return Phase(name=cascade.phase, rows=rows, rows_done=done, eta_seconds=seconds_left(done, rows - done, rate))
