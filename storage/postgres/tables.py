"""The tables. Their invariants are constraints, and a test holds the migrations to them."""

import json
from functools import partial

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, CheckConstraint, Column, Index, Integer, Table, Text
from sqlalchemy.dialects.postgresql import ARRAY, JSONB
from sqlalchemy.schema import SchemaItem

from headrace.base.ids import SORT_KEY_LENGTH
from headrace.formats import jsontext
from headrace.jobs.outcomes.tally import COUNTERS

ENDED = ("completed", "failed", "cancelled", "expired")
# SQL on a row of `jobs`: whether workers may run its shards. A job that is being planned has rows once it has shards.
RUNNABLE = "jobs.ended_at IS NULL AND (jobs.status = 'in_progress' OR jobs.status = 'validating' AND jobs.total > 0)"


class Document(sa.TypeDecorator[object]):
    """Users' JSON, as bytes: `text` cannot hold NUL, and `jsonb` reorders a schema's keys."""

    impl = sa.LargeBinary
    cache_ok = True

    def process_bind_param(self, value: object, dialect: sa.Dialect) -> bytes | None:
        return None if value is None else jsontext.dump(value)

    def process_result_value(self, value: bytes | None, dialect: sa.Dialect) -> object:
        return None if value is None else json.loads(value)


metadata = sa.MetaData()

_id = partial(Column, "id", Text(collation="C"), primary_key=True)
_needed = partial(Column, nullable=False)
_count = partial(_needed, type_=BigInteger, server_default="0")
_flag = partial(_needed, type_=Boolean, server_default="false")
_time = partial(Column, type_=sa.DateTime(timezone=True))
_now = partial(_time, nullable=False, server_default=sa.func.now())


def _child_of(name: str, parent: str) -> Column[str | int]:
    return Column(name, sa.ForeignKey(f"{parent}.id", ondelete="CASCADE"), nullable=False)


def _table(name: str, *items: SchemaItem) -> Table:
    return Table(name, metadata, *items)


installation = _table("installation", _now("created_at"), _needed("id", Text))

keys = _table(
    "keys",
    _id(),
    _needed("digest", sa.LargeBinary, unique=True),
    _needed("owner", Text),
    _flag("admin"),
    _now("created_at"),
    _time("revoked_at"),
)

sessions = _table(
    "sessions",
    Column("digest", sa.LargeBinary, primary_key=True),
    _needed("key_digest", sa.LargeBinary),
    _now("created_at"),
)

files = _table(
    "files",
    _id(),
    _needed("owner", Text),
    _needed("filename", Document),
    _needed("purpose", Text),
    _count("bytes"),
    _needed("pieces", Document),
    _flag("deleted"),
    _now("created_at"),
    _time("expires_at"),
    Index("files_by_owner", "owner", "id"),
)

uploads = _table(
    "uploads",
    _id(),
    _needed("owner", Text),
    _needed("file_id", Text),
    _needed("filename", Document),
    _needed("purpose", Text),
    _count("bytes"),
    Column("file_seconds", Integer),
    _needed("status", Text, server_default="pending"),
    _now("created_at"),
    _time("expires_at", nullable=False),
    CheckConstraint("status IN ('pending', 'completed', 'cancelled')", "upload_status"),
)

upload_parts = _table(
    "upload_parts",
    _id(),
    _child_of("upload_id", "uploads"),
    _count("bytes"),
    _now("created_at"),
    Index("parts_by_upload", "upload_id"),
)

jobs = _table(
    "jobs",
    _id(),
    Column("sort_key", Text(collation="C"), sa.Computed(f'"right"(id, {SORT_KEY_LENGTH})', persisted=True)),
    _needed("owner", Text),
    _needed("kind", Text),
    _needed("endpoint", Text),
    Column("model", Text),
    _count("priority"),
    _needed("spec", Document),
    Column("name", Document),
    Column("name_key", Text),
    Column("inputs", Document),
    Column("input_file_id", Text),
    # A Message Batch owes each request a result, even if it ends before it is planned.
    Column("custom_ids", Document),
    Column("parent_id", Text),
    Column("reuse_id", Text),
    Column("input_job_id", Text),
    # The job that this one does a part of the work for, and that deletes it.
    Column("part_of", Text),
    Column("idempotency_key", sa.LargeBinary),
    Column("request_digest", sa.LargeBinary),
    _needed("status", Text, server_default="validating"),
    Column("ending", Text),
    # The lease of the coordinator that plans or assembles the job, and how many bytes that work reads.
    _count("fence"),
    _count("attempts"),
    _time("lease_until"),
    _count("work_bytes"),
    # Why that work was last postponed.
    Column("wait", Document),
    # Where the job will write in a user's bucket, ending in a slash.
    Column("output_prefix", Text),
    # The revision and sampling defaults of the first worker to serve the job.
    Column("pin", Text),
    _time("started_at"),
    _time("served_at"),
    # When its latest round was planned, or a worker last took the job up after a pause.
    _time("resumed_at"),
    # Whether some rows are still to be planned. A coordinator does that once the last round has ended.
    _flag("has_rounds"),
    _time("round_began_at"),
    _time("round_ended_at"),
    Column("plan_key", Text),
    Column("table_key", Text),
    Column("outcomes_key", Text),
    Column("download_bucket", Text),
    Column("download_key", Text),
    Column("output_file_id", Text),
    Column("error_file_id", Text),
    _count("stored_bytes"),
    Column("report", Document),
    Column("errors", Document),
    _count("total"),
    _count("folded"),
    _count("known"),
    # Shards hold the counts while the job runs. They are copied here when it ends.
    *map(_count, COUNTERS),
    Column("causes", JSONB),
    _flag("window_enforced"),
    Column("token_budget", BigInteger),
    _flag("over_budget"),
    _flag("needs_context"),
    # How long the job is kept once it has ended, if its owner asked for an expiry.
    Column("retention_seconds", BigInteger),
    _now("created_at"),
    # What a chat template takes for now, if not `created_at`. A retry inherits it.
    _time("prompt_time"),
    *map(_time, ("expires_at", "in_progress_at", "finalizing_at", "cancelling_at", "ended_at")),
    CheckConstraint("kind IN ('batch', 'table', 'message_batch')", "job_kind"),
    CheckConstraint(
        f"status IN ('validating', 'in_progress', 'finalizing', 'cancelling') OR status IN {ENDED}",
        "job_status",
    ),
    CheckConstraint(f"(status IN {ENDED}) = (ended_at IS NOT NULL)", "job_ended"),
    CheckConstraint("status <> 'in_progress' OR plan_key IS NOT NULL", "job_planned"),
    CheckConstraint("status NOT IN ('finalizing', 'cancelling') OR ending IS NOT NULL", "job_ending"),
    CheckConstraint("outcomes_key IS NULL OR completed + failed = total", "job_whole"),
    sa.UniqueConstraint("owner", "idempotency_key", name="job_idempotency"),
    Index("jobs_newest", "sort_key"),
    Index("jobs_by_owner", "owner", "sort_key"),
    Index("jobs_by_parent", "parent_id", postgresql_where=sa.text("parent_id IS NOT NULL")),
    Index("jobs_by_whole", "part_of", unique=True, postgresql_where=sa.text("part_of IS NOT NULL")),
    Index("jobs_open", "status", "model", postgresql_where=sa.text("ended_at IS NULL")),
)

shards = _table(
    "shards",
    Column("id", BigInteger, sa.Identity(), primary_key=True),
    _child_of("job_id", "jobs"),
    # The order in which shards are claimed. Only the partial index has it, so a claim never scans finished shards.
    _count("turn"),
    # The object that has the shard's tasks: an early plan or a round's, or if this is null the job's own.
    Column("plan_key", Text),
    *map(_count, ("start", "length", "rows", "cost")),
    _needed("status", Text, server_default="pending"),
    _count("fence"),
    _time("lease_until"),
    Column("worker_id", Text),
    # `strikes` counts engine deaths under this shard. `suspects` are the tasks that last ran alone, and `armed`
    # says that they are still running. `lone_deaths` counts the deaths while a single suspect ran.
    _count("strikes"),
    _needed("suspects", ARRAY(Integer), server_default="{}"),
    _flag("armed"),
    _count("lone_deaths"),
    *map(_count, COUNTERS),
    CheckConstraint("status IN ('pending', 'leased', 'done', 'closed')", "shard_status"),
    CheckConstraint("(status = 'leased') = (lease_until IS NOT NULL)", "shard_lease"),
    CheckConstraint("completed + failed <= rows", "shard_counts"),
    CheckConstraint("(status = 'done') = (completed + failed = rows)", "shard_done"),
    Index("shards_by_job", "job_id"),
    Index("shards_pending", "job_id", "turn", postgresql_where=sa.text("status = 'pending'")),
    Index("shards_leased", "job_id", postgresql_where=sa.text("status = 'leased'")),
)

segments = _table(
    "segments",
    Column("id", BigInteger, sa.Identity(), primary_key=True),
    _child_of("shard_id", "shards"),
    _needed("job_id", Text(collation="C")),
    _count("fence"),
    _count("sequence"),
    _needed("key", Text),
    *map(_count, ("start", "length", "completed", "failed")),
    Column("causes", JSONB),
    # A checksum of each label that the segment's answers have. If this is null, they may have any.
    Column("labels", ARRAY(Integer)),
    # The segment's place in the job's list of rows, given when the segment is first listed.
    Column("position", BigInteger),
    _now("created_at"),
    sa.UniqueConstraint("shard_id", "fence", "sequence", name="segment_once"),
    Index("segments_by_time", "job_id", "created_at"),
    Index("segments_by_position", "job_id", "position"),
    Index("segments_with_errors", "job_id", postgresql_where=sa.text("failed > 0")),
)

# A reviewer's verdict on the row in one place of a job's random order. `output` is the job's answer to that row.
judgments = _table(
    "judgments",
    Column("job_id", sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("place", Integer, primary_key=True),
    _needed("row", BigInteger),
    Column("output", Document),
    _needed("correct", Boolean),
    Column("answer", Document),
)

# The tokens of a job's budget that a worker may yet record. They count only while the worker has a shard of the job.
allowances = _table(
    "allowances",
    Column("job_id", sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("worker_id", Text, primary_key=True),
    _count("tokens"),
)

# The work given to each owner, in stripes so that claims do not queue on one row.
shares = _table(
    "shares",
    Column("model", Text, primary_key=True),
    Column("owner", Text, primary_key=True),
    Column("stripe", Integer, primary_key=True),
    _count("spent"),
)

workers = _table(
    "workers",
    _id(),
    _needed("model", Text),
    _needed("host", Text),
    _needed("pid", Integer),
    _needed("state", Text),
    Column("error", Document),
    Column("pin", Text),
    # Every model that the worker serves. If this is null, it serves only `model`, which is the loaded model.
    Column("models", JSONB(none_as_null=True)),
    Column("next_model", Text),
    Column("shortcuts", Document),
    # Why the engine defers rows. The key is a job's id or, for every job of one kind, the endpoint's path.
    Column("waits", Document),
    _count("in_flight"),
    _needed("tokens_per_second", sa.Double, server_default="0"),
    _now("created_at"),
    _now("seen_at"),
    _now("alive_until"),
    CheckConstraint("state IN ('loading', 'ready', 'failed', 'stopped')", "worker_state"),
)

# Coordinators with the same `build`, which is a digest of code and settings, run errands for one another.
coordinators = _table("coordinators", _id(), _needed("build", Text), _count("cores"), _now("alive_until"))

errands = _table(
    "errands",
    Column("key", Text, primary_key=True),
    _needed("build", Text),
    _needed("sender", Text),
    _needed("status", Text, server_default="offered"),
    _now("created_at"),
    CheckConstraint("status IN ('offered', 'taken', 'done', 'failed')", "errand_status"),
)

# Busy periods: what one worker did without a pause. An adapter's work is recorded under its base model.
spells = _table(
    "spells",
    Column("id", BigInteger, sa.Identity(), primary_key=True),
    _needed("model", Text),
    _needed("seconds", sa.Double),
    *map(_count, ("requests", "input_tokens", "cached_tokens", "output_tokens")),
    Index("spells_by_model", "model", "id"),
)

webhook_endpoints = _table(
    "webhook_endpoints",
    _id(),
    _needed("owner", Text),
    _needed("name", Document),
    _needed("url", Text),
    _needed("event_types", ARRAY(Text)),
    _needed("secret", Text),
    Column("old_secret", Text),
    _time("old_secret_until"),
    _now("created_at"),
    _now("updated_at"),
    Index("webhook_endpoints_by_owner", "owner", "id"),
)

webhook_deliveries = _table(
    "webhook_deliveries",
    _id(),
    _child_of("endpoint_id", "webhook_endpoints"),
    _needed("event_id", Text),
    _needed("event_type", Text),
    # An event outlives its job.
    _needed("job_id", Text),
    _needed("status", Text, server_default="pending"),
    _count("attempts"),
    Column("status_code", Integer),
    Column("last_error", Text),
    _now("created_at"),
    _time("attempted_at"),
    # While a try is in flight, this is the end of its lease.
    _time("next_attempt_at", server_default=sa.func.now()),
    CheckConstraint("status IN ('pending', 'delivered', 'failed')", "delivery_status"),
    CheckConstraint("(status = 'pending') = (next_attempt_at IS NOT NULL)", "delivery_due"),
    Index("deliveries_by_endpoint", "endpoint_id", "id"),
    Index("deliveries_due", "endpoint_id", "next_attempt_at", postgresql_where=sa.text("status = 'pending'")),
)

# Totals that outlive the jobs and workers that they count.
totals = _table(
    "totals",
    Column("model", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    _count("value"),
)

# What workers ran for each job on each day, in stripes so that they do not queue on one row. It outlives the job.
usage = _table(
    "usage",
    Column("job_id", Text(collation="C"), primary_key=True),
    Column("model", Text, primary_key=True),
    Column("day", sa.Date, primary_key=True),
    Column("stripe", Integer, primary_key=True),
    _needed("owner", Text),
    *map(_count, ("rows", "input_tokens", "cached_tokens", "output_tokens")),
    Index("usage_by_day", "day"),
)
