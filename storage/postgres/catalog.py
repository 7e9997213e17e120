"""Creating, finding and deleting jobs."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from datetime import datetime, timedelta

import msgspec
import sqlalchemy as sa

from headrace.base.errors import Conflict, NotFound
from headrace.base.ids import SORT_KEY_LENGTH, is_id, new_id
from headrace.jobs import endpoints
from headrace.jobs.batches.anthropic.kind import MessageBatchKind
from headrace.jobs.batches.kind import BatchKind
from headrace.jobs.job import Job, JobKind, NewJob
from headrace.jobs.outcomes.counts import AnswerCounts
from headrace.jobs.outcomes.tally import COUNTERS, Tally
from headrace.jobs.report import JobReport
from headrace.jobs.tables.kind import TableKind
from headrace.storage.postgres import files, replicas
from headrace.storage.postgres.database import Database, Lock, Transaction
from headrace.storage.postgres.keys import Caller
from headrace.storage.postgres.tables import jobs

FOLDER = "jobs/"
# A shorter search, or one with none of an id's digits, would match ids by chance or by their prefix.
_PART_OF_ID = re.compile(r"(?=.{8})([a-z]*_)?[0-9a-f]+")

# SQL on a row of `jobs`: what the job needs before it can be planned. A job whose window has ended stops waiting.
_AWAITS = f"""CASE
    WHEN status <> 'validating' OR (window_enforced AND expires_at < now()) THEN NULL
    WHEN EXISTS (SELECT FROM jobs source WHERE source.id = jobs.input_job_id AND source.ended_at IS NULL) THEN 'input'
    WHEN {replicas.AWAITS_MODEL} THEN 'model' END"""
# SQL on a row of `jobs`: whether the job needs a coordinator, and no coordinator holds it.
UNATTENDED = f"""ended_at IS NULL
    AND (status IN ('validating', 'finalizing', 'cancelling') OR round_ended_at IS NOT NULL)
    AND (lease_until IS NULL OR lease_until < now()) AND {_AWAITS} IS NULL"""
WAITED = "coalesce(finalizing_at, cancelling_at, round_ended_at, created_at) < now() - interval '5 s'"
# SQL on a row of `jobs`: why it was postponed. If no coordinator has tried again since, that may no longer be so.
WAIT = sa.literal_column("CASE WHEN lease_until > now() - interval '10 s' THEN wait END", jobs.c.wait.type)

# `inputs` and `custom_ids` can be long lists, and are seldom needed.
COLUMNS = (
    *(column for column in jobs.c if column.name not in ("inputs", "custom_ids", "wait")),
    WAIT.label("wait"),
    sa.literal_column(f"({UNATTENDED} AND {WAITED})", sa.Boolean).label("unattended"),
    sa.literal_column(_AWAITS, sa.Text).label("awaits"),
)
_SELECT = sa.select(*COLUMNS)
_KINDS: dict[str, type[JobKind]] = {kind.name: kind for kind in (BatchKind, MessageBatchKind, TableKind)}


def fetch(db: Transaction, statement: sa.Executable) -> list[Job]:
    """Run a statement that returns COLUMNS."""
    return [_as_job(row._mapping) for row in db.all(statement)]


def fetch_first(db: Transaction, statement: sa.Executable) -> Job | None:
    return next(iter(fetch(db, statement)), None)


def _as_job(row: sa.RowMapping) -> Job:
    decoded = {
        "kind": _KINDS[row["kind"]].load(row["spec"]),
        "endpoint": endpoints.BY_PATH[row["endpoint"]],
        "tally": Tally(**{name: row[name] for name in COUNTERS}, causes=Counter(row["causes"])),
        "report": JobReport.load(row["report"]),
    }
    # SQLAlchemy's column names are a subclass of str, which msgspec refuses as a key.
    return msgspec.convert({str(name): value for name, value in row.items()} | decoded, Job)


def is_job_id(text: str) -> bool:
    return text.startswith(tuple(kind.id_prefix for kind in _KINDS.values()))


def folder(job_id: str) -> str:
    return f"{FOLDER}{job_id}/"


def working_folder(job_id: str) -> str:
    """Where a job keeps what only its rounds need."""
    return f"{folder(job_id)}working/"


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
        needs_context=job.kind.needs_context(is_retry=job.parent_id is not None),
        retention_seconds=job.kind.retention_seconds,
        expires_at=sa.func.now() + job.window if job.window else None,
        idempotency_key=idempotency_key,
        request_digest=request_digest,
        output_prefix=output_prefix,
    )
    return fetch(db, jobs.insert().values(values).returning(*COLUMNS))[0]


def _name_key(name: str) -> str:
    """A name in the form that is searched: case-folded, normalized, and valid as Postgres text."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return folded.replace("\0", " ").encode("utf-8", "replace").decode()


def keep_answer_counts(db: Database, job: Job, answer_counts: AnswerCounts) -> None:
    """The job must have ended, so that nothing else changes its report."""
    job.report.answer_counts = answer_counts.stored()
    db.execute(jobs.update().where(jobs.c.id == job.id).values(report=job.report.stored()))


def retries_of(db: Database, job_id: str) -> list[str]:
    """Oldest first."""
    return db.fetch(str, sa.select(jobs.c.id).filter_by(parent_id=job_id).order_by(jobs.c.sort_key))


def parts_of(db: Transaction, job_ids: Collection[str]) -> dict[str | None, Job]:
    """For each of these jobs that has one, the job that does a part of its work."""
    return {part.part_of: part for part in fetch(db, _SELECT.where(jobs.c.part_of.in_(job_ids)))} if job_ids else {}


def repeated(db: Transaction, owner: str, key: bytes, request_digest: bytes) -> Job | None:
    """The job that an idempotency key has already made. Raises Conflict if the request was a different one."""
    query = sa.select(jobs.c.id, jobs.c.request_digest).filter_by(owner=owner, idempotency_key=key)
    earlier = db.fetch_first(tuple[str, bytes | None], query)
    if earlier is None:
        return None
    job_id, digest = earlier
    if digest != request_digest:
        raise Conflict(f"This Idempotency-Key made {job_id} from a different request.", code="idempotency_key_reused")
    return fetch_first(db, _SELECT.where(jobs.c.id == job_id))


def latest_like(db: Transaction, owner: str, request_digest: bytes, seconds: float) -> Job | None:
    """The newest job that the same request made lately, with no key.

    A cancelled job does not count: its owner knew of it, so the request is not a repeat after a lost reply.
    """
    alike = sa.and_(jobs.c.owner == owner, jobs.c.request_digest == request_digest, jobs.c.idempotency_key.is_(None))
    lately = jobs.c.created_at > sa.func.now() - timedelta(seconds=seconds)
    job = fetch_first(db, _SELECT.where(alike, lately).order_by(jobs.c.sort_key.desc()).limit(1))
    return job if job and job.cancelling_at is None else None


def writes_under(db: Transaction, prefix: str, since: datetime) -> bool:
    """Whether any job may write under a prefix after `since`. The answer holds until the transaction ends."""
    db.lock(Lock.OUTPUT_PREFIX, "output prefixes")
    statement = """SELECT EXISTS (
        SELECT FROM jobs WHERE (ended_at IS NULL OR ended_at >= :since) AND starts_with(output_prefix, :prefix))"""
    return db.fetch_one(bool, statement, prefix=prefix, since=since)


def get(db: Transaction, caller: Caller, job_id: str, *, kind: str | None = None, hold: bool = False) -> Job:
    """With `hold`, the job cannot be deleted until the transaction ends."""
    query = _SELECT.where(jobs.c.id == job_id)
    if hold:
        query = query.with_for_update(read=True, key_share=True)
    job = fetch_first(db, query) if is_id(job_id) else None
    if job is None or not caller.sees(job.owner) or kind not in (None, job.kind.name):
        raise NotFound(f"No such {(kind or 'job').replace('_', ' ')}: {job_id!r:.100}.")
    return job


def custom_ids_of(db: Transaction, job_id: str) -> list[str] | None:
    return db.fetch_one(list[str] | None, sa.select(jobs.c.custom_ids).filter_by(id=job_id))


def page(
    db: Database, caller: Caller, after: str | None, limit: int, *, before: str | None = None, **wanted: str | None
) -> list[Job]:
    """Newest first. With `before`, the jobs just newer than that id, oldest first.

    `wanted` filters by column. The status `active` means any that has not ended, and `name` is searched for.
    """
    query = _SELECT.order_by(jobs.c.sort_key if before else jobs.c.sort_key.desc()).limit(limit)
    query = query.where(jobs.c.part_of.is_(None))
    if after:
        query = query.where(jobs.c.sort_key < after[-SORT_KEY_LENGTH:])
    if before:
        query = query.where(jobs.c.sort_key > before[-SORT_KEY_LENGTH:])
    for name, value in {**wanted, "owner": caller.scope}.items():
        if (name, value) == ("status", "active"):
            query = query.where(jobs.c.ended_at.is_(None))
        elif name == "name" and value:
            query = query.where(_found_by(value))
        elif value is not None:
            query = query.where(jobs.c[name] == value)
    return fetch(db, query)


def _found_by(search: str) -> sa.ColumnElement[bool]:
    """Any part of a job's name finds it, and so does a good part of its id."""
    key = _name_key(search)
    in_name = sa.func.strpos(jobs.c.name_key, key) > 0
    id_part = _PART_OF_ID.fullmatch(key.strip())
    return in_name | (sa.func.strpos(jobs.c.id, id_part[0]) > 0) if id_part else in_name


def being_served(db: Database, least_rows: int, limit: int) -> list[Job]:
    """The oldest unfinished jobs that a worker has lately taken rows from."""
    lately = sa.text("ended_at IS NULL AND served_at > now() - interval '1 hour'")
    query = _SELECT.where(lately, jobs.c.total >= least_rows).order_by(jobs.c.sort_key).limit(limit)
    return fetch(db, query)


def remove(db: Database, job_id: str) -> None:
    """Forget an ended job and its result files. Their objects are then orphans."""
    with db.transaction() as tx:
        job = fetch_first(tx, _SELECT.where(jobs.c.id == job_id).with_for_update())
        if job is None:
            return
        if job.ended_at is None:
            raise Conflict(f"The job is {job.status}. Cancel it, and delete it once it has ended.")
        readers = """
            SELECT id FROM jobs
            WHERE ended_at IS NULL AND plan_key IS NULL AND :id IN (parent_id, reuse_id, input_job_id)"""
        if reader := tx.fetch_first(str, readers, id=job_id):
            raise Conflict(f"A later job, {reader}, is still reading this job. Try again once that is running.")
        files.mark_deleted(tx, [file for file in (job.output_file_id, job.error_file_id) if file])
        tx.execute("DELETE FROM jobs WHERE id = :id", id=job_id)


def has_digest_pin(db: Database, model: str) -> bool:
    """Whether an unfinished job's revision is the digest of a folder."""
    statement = "SELECT EXISTS (SELECT FROM jobs WHERE ended_at IS NULL AND model = :model AND strpos(pin, :mark) > 0)"
    return db.fetch_one(bool, statement, model=model, mark='"revision": "sha256:')


def open_count(db: Transaction, owner: str) -> int:
    statement = "SELECT count(*) FROM jobs WHERE ended_at IS NULL AND part_of IS NULL AND owner = :owner"
    return db.number(statement, owner=owner)
