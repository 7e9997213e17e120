"""Gives the rows that a stopped retry did not reach their earlier answers back, before the retry is assembled.

The answers become shards of known answers, in a last round. So whatever reads a job's rows finds them as it finds any
kept answer, and one fenced commit both adds them and notes that this is done.
"""

from collections import Counter
from itertools import chain

from msgspec.structs import replace

from headrace.jobs.job import Job, Round, Status
from headrace.jobs.outcomes.provenance import Kept
from headrace.jobs.records import Origin
from headrace.storage import fallbacks
from headrace.storage.folder import JobFolder
from headrace.storage.postgres.transitions import jobs
from headrace.storage.services import Services
from headrace.workers.coordinator.planning import planner_for


def restore(services: Services, job: Job) -> bool:
    """Returns whether there was any answer to restore. If so, the job's lease is given up, and it is claimed again."""
    answers = fallbacks.due(services, job)
    first = next(answers, None)
    if first is None:
        return False
    folder = JobFolder(services, job)
    with folder.write("plan") as shards:
        planner = planner_for(services, job, shards)
        for answer in chain([first], answers):
            planner.add_known(answer)
        plan = planner.finish(job.model)
    plan.report = replace(
        job.report,
        kept=_summed([*job.report.kept, *plan.report.kept]),
        warnings=[*job.report.warnings, _warning(job, plan.rows)],
        fallbacks_at=None,
        restored_key=shards.key,
    )
    jobs.publish_round(services.db, job, Round(plan, None), shards.key, folder.written_bytes)
    return True


def _summed(kept: list[Kept]) -> list[Kept]:
    rows: Counter[Origin] = Counter()
    for each in kept:
        rows[Origin(each.job_id, each.model, each.revision)] += each.rows
    return [Kept(*origin, count) for origin, count in rows.items()]


def _warning(job: Job, rows: int) -> str:
    cause = "was cancelled" if job.ending == Status.CANCELLED else "ran out of time"
    if job.over_budget:
        cause = "came to its max_total_tokens"
    needs = ", and needs min_confidence for any that were only doubtful" if job.kind.has_confidence else ""
    kept = f"Some rows ({rows:,}) keep their earlier answer, since the job {cause} before they ran again."
    return f"{kept} A retry runs them{needs}."
