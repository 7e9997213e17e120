"""Jobs put straight into Postgres, for exercising the transitions with no S3 and no engine."""

from types import SimpleNamespace

from headrace.jobs.batches.kind import BatchKind
from headrace.jobs.endpoints import BY_PATH
from headrace.jobs.job import NewJob, Written
from headrace.jobs.outcomes.tally import Tally
from headrace.jobs.planning.planner import Plan
from headrace.jobs.planning.shards import PlannedShard
from headrace.jobs.report import JobReport
from headrace.storage.postgres import catalog
from headrace.storage.postgres.transitions import jobs


def new_job(db, owner="ana", priority=0):
    kind, endpoint = BatchKind("file-0", "24h"), BY_PATH["/v1/completions"]
    return catalog.add(db, NewJob(owner=owner, kind=kind, endpoint=endpoint, priority=priority))


def publish(db, job, shards, rows=10, cost=100):
    plan = Plan("fake", [PlannedShard(n, 1, rows, cost) for n in range(shards)], shards * rows, 0)
    return jobs.publish_plan(db, job, plan, "plan", 0)


def publish_results(db, job):
    written = Written(SimpleNamespace(bucket=None, key="results"), JobReport())
    return jobs.publish_results(db, job, jobs.Assembled(written, Tally(completed=job.total), "outcomes", 0))


def planned_job(db, shards, owner="ana", priority=0, **sizes):
    job = new_job(db, owner, priority)
    assert publish(db, job, shards, **sizes)
    return job.id


def age(db, job_id, seconds):
    """As if so much time had passed for a running job, and for the workers."""
    ago = "- make_interval(secs => :seconds)"
    times = ", ".join(f"{name} = {name} {ago}" for name in ("started_at", "served_at", "resumed_at"))
    db.all(f"UPDATE jobs SET {times} WHERE id = :id", id=job_id, seconds=seconds)
    db.all(f"UPDATE workers SET created_at = created_at {ago}, seen_at = seen_at {ago}", seconds=seconds)
    db.all(f"UPDATE segments SET created_at = created_at {ago} WHERE job_id = :id", id=job_id, seconds=seconds)
