"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None


def _count(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger(), server_default="0", nullable=False)


def _now(name: str) -> sa.Column[Any]:
    return sa.Column(name, sa.DateTime(timezone=True), server_default=sa.func.now(), nullable=False)


def upgrade() -> None:
    op.create_table(
        "files",
        sa.Column("id", sa.Text(collation="C"), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("filename", sa.LargeBinary(), nullable=False),
        sa.Column("purpose", sa.Text(), nullable=False),
        _count("bytes"),
        sa.Column("pieces", sa.LargeBinary(), nullable=False),
        sa.Column("deleted", sa.Boolean(), server_default="false", nullable=False),
        _now("created_at"),
        sa.Column("expires_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("files_by_owner", "files", ["owner", "id"])
    op.create_table("installation", _now("created_at"))
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text(collation="C"), nullable=False),
        sa.Column("sort_key", sa.Text(collation="C"), sa.Computed('"right"(id, 30)', persisted=True)),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("endpoint", sa.Text(), nullable=False),
        sa.Column("model", sa.Text()),
        _count("priority"),
        sa.Column("spec", sa.LargeBinary(), nullable=False),
        sa.Column("name", sa.LargeBinary()),
        sa.Column("inputs", sa.LargeBinary()),
        sa.Column("input_file_id", sa.Text()),
        sa.Column("parent_id", sa.Text()),
        sa.Column("idempotency_key", sa.LargeBinary()),
        sa.Column("request_digest", sa.LargeBinary()),
        sa.Column("status", sa.Text(), server_default="validating", nullable=False),
        sa.Column("ending", sa.Text()),
        _count("fence"),
        _count("attempts"),
        sa.Column("lease_until", sa.DateTime(timezone=True)),
        _count("work_bytes"),
        sa.Column("pin", sa.Text()),
        sa.Column("started_at", sa.DateTime(timezone=True)),
        sa.Column("served_at", sa.DateTime(timezone=True)),
        sa.Column("plan_key", sa.Text()),
        sa.Column("table_key", sa.Text()),
        sa.Column("outcomes_key", sa.Text()),
        sa.Column("download_bucket", sa.Text()),
        sa.Column("download_key", sa.Text()),
        sa.Column("output_file_id", sa.Text()),
        sa.Column("error_file_id", sa.Text()),
        _count("stored_bytes"),
        sa.Column("report", sa.LargeBinary()),
        sa.Column("errors", sa.LargeBinary()),
        _count("total"),
        _count("folded"),
        _count("completed"),
        _count("failed"),
        _count("cut_off"),
        _count("ran_away"),
        _count("input_tokens"),
        _count("cached_tokens"),
        _count("output_tokens"),
        _count("reasoning_tokens"),
        sa.Column("causes", postgresql.JSONB()),
        sa.Column("window_enforced", sa.Boolean(), server_default="false", nullable=False),
        _now("created_at"),
        sa.Column("expires_at", sa.DateTime(timezone=True)),
        sa.Column("in_progress_at", sa.DateTime(timezone=True)),
        sa.Column("finalizing_at", sa.DateTime(timezone=True)),
        sa.Column("cancelling_at", sa.DateTime(timezone=True)),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
        sa.CheckConstraint(
            "(status IN ('completed', 'failed', 'cancelled', 'expired')) = (ended_at IS NOT NULL)", name="job_ended"
        ),
        sa.CheckConstraint("kind IN ('batch', 'table')", name="job_kind"),
        sa.CheckConstraint("status <> 'in_progress' OR plan_key IS NOT NULL", name="job_planned"),
        sa.CheckConstraint(
            "status IN ('validating', 'in_progress', 'finalizing', 'cancelling') "
            "OR status IN ('completed', 'failed', 'cancelled', 'expired')",
            name="job_status",
        ),
        sa.CheckConstraint("status NOT IN ('finalizing', 'cancelling') OR ending IS NOT NULL", name="job_ending"),
        sa.CheckConstraint("outcomes_key IS NULL OR completed + failed = total", name="job_whole"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("owner", "idempotency_key", name="job_idempotency"),
    )
    op.create_index("jobs_by_owner", "jobs", ["owner", "sort_key"])
    op.create_index("jobs_newest", "jobs", ["sort_key"])
    op.create_index("jobs_open", "jobs", ["status", "model"], postgresql_where=sa.text("ended_at IS NULL"))
    op.create_table(
        "keys",
        sa.Column("id", sa.Text(collation="C"), nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("admin", sa.Boolean(), server_default="false", nullable=False),
        _now("created_at"),
        sa.Column("revoked_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("digest"),
    )
    op.create_table(
        "sessions",
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("key_digest", sa.LargeBinary(), nullable=False),
        _now("created_at"),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "shares",
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("stripe", sa.Integer(), nullable=False),
        _count("spent"),
        sa.PrimaryKeyConstraint("model", "owner", "stripe"),
    )
    op.create_table(
        "totals",
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        _count("value"),
        sa.PrimaryKeyConstraint("model", "name"),
    )
    op.create_table(
        "uploads",
        sa.Column("id", sa.Text(collation="C"), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("file_id", sa.Text(), nullable=False),
        sa.Column("filename", sa.LargeBinary(), nullable=False),
        sa.Column("purpose", sa.Text(), nullable=False),
        _count("bytes"),
        sa.Column("file_seconds", sa.Integer()),
        sa.Column("status", sa.Text(), server_default="pending", nullable=False),
        _now("created_at"),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.CheckConstraint("status IN ('pending', 'completed', 'cancelled')", name="upload_status"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.Text(collation="C"), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("error", sa.LargeBinary()),
        sa.Column("pin", sa.Text()),
        _count("in_flight"),
        sa.Column("tokens_per_second", sa.Double(), server_default="0", nullable=False),
        _now("created_at"),
        _now("seen_at"),
        _now("alive_until"),
        sa.CheckConstraint("state IN ('loading', 'ready', 'failed', 'stopped')", name="worker_state"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "shards",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("job_id", sa.Text(collation="C"), nullable=False),
        _count("turn"),
        _count("start"),
        _count("length"),
        _count("rows"),
        _count("cost"),
        sa.Column("status", sa.Text(), server_default="pending", nullable=False),
        _count("fence"),
        sa.Column("lease_until", sa.DateTime(timezone=True)),
        sa.Column("worker_id", sa.Text()),
        _count("strikes"),
        sa.Column("suspects", postgresql.ARRAY(sa.Integer()), server_default="{}", nullable=False),
        sa.Column("armed", sa.Boolean(), server_default="false", nullable=False),
        _count("lone_deaths"),
        _count("completed"),
        _count("failed"),
        _count("cut_off"),
        _count("ran_away"),
        _count("input_tokens"),
        _count("cached_tokens"),
        _count("output_tokens"),
        _count("reasoning_tokens"),
        sa.CheckConstraint("(status = 'done') = (completed + failed = rows)", name="shard_done"),
        sa.CheckConstraint("(status = 'leased') = (lease_until IS NOT NULL)", name="shard_lease"),
        sa.CheckConstraint("status IN ('pending', 'leased', 'done', 'closed')", name="shard_status"),
        sa.CheckConstraint("completed + failed <= rows", name="shard_counts"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("shards_by_job", "shards", ["job_id"])
    op.create_index("shards_leased", "shards", ["job_id"], postgresql_where=sa.text("status = 'leased'"))
    op.create_index("shards_pending", "shards", ["job_id", "turn"], postgresql_where=sa.text("status = 'pending'"))
    op.create_table(
        "upload_parts",
        sa.Column("id", sa.Text(collation="C"), nullable=False),
        sa.Column("upload_id", sa.Text(collation="C"), nullable=False),
        _count("bytes"),
        _now("created_at"),
        sa.ForeignKeyConstraint(["upload_id"], ["uploads.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("parts_by_upload", "upload_parts", ["upload_id"])
    op.create_table(
        "segments",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("shard_id", sa.BigInteger(), nullable=False),
        sa.Column("job_id", sa.Text(collation="C"), nullable=False),
        _count("fence"),
        _count("sequence"),
        sa.Column("key", sa.Text(), nullable=False),
        _count("start"),
        _count("length"),
        _count("completed"),
        _count("failed"),
        sa.Column("causes", postgresql.JSONB()),
        sa.Column("position", sa.BigInteger()),
        _now("created_at"),
        sa.ForeignKeyConstraint(["shard_id"], ["shards.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("shard_id", "fence", "sequence", name="segment_once"),
    )
    op.create_index("segments_by_position", "segments", ["job_id", "position"])
    op.create_index("segments_by_time", "segments", ["job_id", "created_at"])
    op.create_index("segments_with_errors", "segments", ["job_id"], postgresql_where=sa.text("failed > 0"))
    op.execute("INSERT INTO installation DEFAULT VALUES")
