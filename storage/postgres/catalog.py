"""Creating, finding and deleting jobs."""

import unicodedata
from collections import Counter
from dataclasses import fields
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from headrace.base.errors import Conflict, NotFound
from headrace.base.ids import SORT_KEY_LENGTH, is_id, new_id
from headrace.jobs import endpoints
from headrace.jobs.batches.anthropic.kind import MessageBatchKind
from headrace.jobs.batches.kind import BatchKind
from headrace.jobs.job import Job, JobKind, NewJob, Status
from headrace.jobs.outcomes.counts import AnswerCounts
from headrace.jobs.outcomes.tally import COUNTERS, Tally
from headrace.jobs.report import JobReport
from headrace.jobs.tables.kind import TableKind
from headrace.jobs.waits import Wait
from headrace.storage.postgres import files, replicas
from headrace.storage.postgres.database import Database, Row, Transaction
from headrace.storage.postgres.keys import Caller
from headrace.storage.postgres.tables import jobs

FOLDER = "jobs/"

# What keeps a job from being planned. One whose window has ended waits no more.
_AWAITS = f"""CASE
    WHEN status <> 'validating' OR (window_enforced AND expires_at < now()) THEN NULL
    WHEN EXISTS (SELECT FROM jobs source WHERE source.id = jobs.input_job_id AND source.ended_at IS NULL) THEN 'input'
    WHEN {replicas.AWAITS_MODEL} THEN 'model' END"""
# The statuses in which a job needs a coordinator, and none has it.
UNATTENDED = f"""ended_at IS NULL AND status IN ('validating', 'finalizing', 'cancelling')
    AND (lease_until IS NULL OR lease_until < now()) AND {_AWAITS} IS NULL"""
WAITED = "coalesce(finalizing_at, cancelling_at, created_at) < now() - interval '5 s'"

# These two can be long lists, and are seldom needed.
COLUMNS: list[Any] = [column for column in jobs.c if column.name not in ("inputs", "custom_ids")]
COLUMNS.append(sa.literal_column(f"({UNATTENDED} AND {WAITED})").label("unattended"))
COLUMNS.append(sa.literal_column(_AWAITS).label("awaits"))

_KINDS: dict[str, type[JobKind]] = {kind.name: kind for kind in (BatchKind, MessageBatchKind, TableKind)}


def as_job(row: Row) -> Job:
    values = row._asdict() | {
        "kind": _KINDS[row.kind].load(row.spec),
        "endpoint": endpoints.BY_PATH[row.endpoint],
        "status": Status(row.status),
        "ending": row.ending and Status(row.ending),
        "tally": as_tally(row),
        "report": JobReport.load(row.report),
        "wait": row.wait and Wait(*row.wait),
    }
    return Job(**{field.name: values[field.name] for field in fields(Job)})


def as_tally(row: Row) -> Tally:
    return Tally(**{name: getattr(row, name) for name in COUNTERS}, causes=Counter(row.causes))


def is_job_id(text: str) -> bool:
    return text.startswith(tuple(kind.id_prefix for kind in _KINDS.values()))


def folder(job_id: str) -> str:
    return f"{FOLDER}{job_id}/"


def add(
    db: Transaction,
    job: NewJob,
    *,
    idempotency_key: bytes | None = None,
    request_digest: bytes | None = None,
    output_prefix: str | None = None,
) -> Job:
    # Most of a new job's fields are columns as they are.
    values = {name: value for name, value in vars(job).items() if name != "window"}
    values.update(
        id=new_id(job.kind.id_prefix),
        kind=job.kind.name,
        spec=job.kind.stored(),
        endpoint=job.endpoint.path,
        name_key=_name_key(job.name) if job.name else None,
        token_budget=job.kind.token_budget,
        retention_seconds=job.kind.retention_seconds,
        expires_at=sa.func.now() + job.window if job.window else None,
        idempotency_key=idempotency_key,
        request_digest=request_digest,
        output_prefix=output_prefix,
    )
    return as_job(db.one(jobs.insert().values(values).returning(*COLUMNS)))


def _name_key(name: str) -> str:
    """A name as it is searched: in one case and one spelling of each accent, and as text that Postgres holds."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return folded.replace("\0", " ").encode("utf-8", "replace").decode()


def keep_answer_counts(db: Database, job: Job, answer_counts: AnswerCounts) -> None:
    """Of an ended job, whose report nothing else changes."""
    job.report.answer_counts = answer_counts.stored()
    db.all(jobs.update().where(jobs.c.id == job.id).values(report=job.report.stored()))


def retries_of(db: Database, job_id: str) -> list[str]:
    """Oldest first."""
    return [row.id for row in db.all(sa.select(jobs.c.id).where(jobs.c.parent_id == job_id).order_by(jobs.c.sort_key))]


def repeated(db: Transaction, owner: str, key: bytes, request_digest: bytes) -> Job | None:
    job = db.first(sa.select(*COLUMNS).where(jobs.c.owner == owner, jobs.c.idempotency_key == key))
    if job and job.request_digest != request_digest:
        message = f"This Idempotency-Key made {job.id} from a different request."
        raise Conflict(message, code="idempotency_key_reused")
    return as_job(job) if job else None


def latest_like(db: Transaction, owner: str, request_digest: bytes, seconds: float) -> Job | None:
    """The newest job that the same request made lately, with no key. Whoever cancels a job has heard of it."""
    alike = sa.and_(jobs.c.owner == owner, jobs.c.request_digest == request_digest, jobs.c.idempotency_key.is_(None))
    lately = jobs.c.created_at > sa.func.now() - timedelta(seconds=seconds)
    job = db.first(sa.select(*COLUMNS).where(alike, lately).order_by(jobs.c.sort_key.desc()).limit(1))
    return as_job(job) if job and job.cancelling_at is None else None


def writes_under(db: Transaction, prefix: str, since: datetime) -> bool:
    """Whether a job may write there after that time. Its answer holds until the transaction ends."""
    db.all("SELECT pg_advisory_xact_lock(hashtextextended('output prefixes', 2))")
    statement = """SELECT EXISTS (
        SELECT FROM jobs WHERE (ended_at IS NULL OR ended_at >= :since) AND starts_with(output_prefix, :prefix))"""
    return bool(db.number(statement, prefix=prefix, since=since))


def get(db: Transaction, caller: Caller, job_id: str, *, kind: str | None = None, hold: bool = False) -> Job:
    """With `hold`, the job cannot be deleted until the transaction ends."""
    query = sa.select(*COLUMNS).where(jobs.c.id == job_id)
    if hold:
        query = query.with_for_update(read=True, key_share=True)
    job = db.first(query) if is_id(job_id) else None
    if job is None or caller.scope not in (None, job.owner) or kind not in (None, job.kind):
        raise NotFound(f"No such {(kind or 'job').replace('_', ' ')}: {job_id!r:.100}.")
    return as_job(job)


def inputs_of(db: Transaction, job_id: str) -> list[Any]:
    return db.one(sa.select(jobs.c.inputs).where(jobs.c.id == job_id)).inputs or []


def custom_ids_of(db: Transaction, job_id: str) -> list[str] | None:
    custom_ids: list[str] | None = db.one(sa.select(jobs.c.custom_ids).where(jobs.c.id == job_id)).custom_ids
    return custom_ids


def page(
    db: Database, caller: Caller, after: str | None, limit: int, *, before: str | None = None, **wanted: str | None
) -> list[Job]:
    """Newest first, or with `before` the nearest to that.

    `wanted` filters by column. The status `active` means any that has not ended, and a name may be a part of one.
    """
    query = sa.select(*COLUMNS).order_by(jobs.c.sort_key if before else jobs.c.sort_key.desc()).limit(limit)
    if after:
        query = query.where(jobs.c.sort_key < after[-SORT_KEY_LENGTH:])
    if before:
        query = query.where(jobs.c.sort_key > before[-SORT_KEY_LENGTH:])
    for name, value in {**wanted, "owner": caller.scope}.items():
        if (name, value) == ("status", "active"):
            query = query.where(jobs.c.ended_at.is_(None))
        elif name == "name" and value:
            query = query.where(sa.func.strpos(jobs.c.name_key, _name_key(value)) > 0)
        elif value is not None:
            query = query.where(jobs.c[name] == value)
    return [as_job(row) for row in db.all(query)]


def being_served(db: Database, least_rows: int, limit: int) -> list[Job]:
    """The oldest unfinished jobs that a worker has lately taken rows from."""
    lately = sa.text("ended_at IS NULL AND served_at > now() - interval '1 hour'")
    query = sa.select(*COLUMNS).where(lately, jobs.c.total >= least_rows).order_by(jobs.c.sort_key).limit(limit)
    return [as_job(row) for row in db.all(query)]


def remove(db: Database, job_id: str) -> None:
    """Forget an ended job and its result files. Their objects are then orphans."""
    with db.transaction() as tx:
        job = tx.first(sa.select(*COLUMNS).where(jobs.c.id == job_id).with_for_update())
        if job is None:
            return
        if job.ended_at is None:
            raise Conflict(f"The job is {job.status}. Cancel it, and delete it once it has ended.")
        readers = """
            SELECT id FROM jobs
            WHERE ended_at IS NULL AND plan_key IS NULL AND :id IN (parent_id, reuse_id, input_job_id)"""
        if reader := tx.first(readers, id=job_id):
            raise Conflict(f"A later job, {reader.id}, is still reading this job. Try again once that is running.")
        files.mark_deleted(tx, [file for file in (job.output_file_id, job.error_file_id) if file])
        tx.all("DELETE FROM jobs WHERE id = :id", id=job_id)


def open_count(db: Transaction, owner: str) -> int:
    return db.number("SELECT count(*) FROM jobs WHERE ended_at IS NULL AND owner = :owner", owner=owner)
