"""The database has an id for its bucket's mark, nothing expires unasked, and workers share a job's budget."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_THIRTY_DAYS = 30 * 86400
# Days were added by the server's own clock, which may have gone forward or back an hour meanwhile.
_HAS_THE_DEFAULT_LIFE = f"abs(extract(epoch FROM expires_at - created_at) - {_THIRTY_DAYS}) IN (0, 3600)"


def upgrade() -> None:
    _name_the_database()
    _keep_what_nobody_asked_to_expire()
    _share_budgets()


def _name_the_database() -> None:
    op.add_column("installation", sa.Column("id", sa.Text()))
    # Not at random: a backup from before this migration must come to the same id.
    op.execute("UPDATE installation SET id = to_char(created_at AT TIME ZONE 'UTC', 'YYYYMMDD-HH24MISS-US')")
    op.alter_column("installation", "id", nullable=False)


def _keep_what_nobody_asked_to_expire() -> None:
    op.add_column("jobs", sa.Column("retention_seconds", sa.BigInteger()))
    connection = op.get_bind()
    batches = connection.execute(sa.text("SELECT id, spec FROM jobs WHERE kind = 'batch'"))
    expiring = [batch.id for batch in batches if json.loads(batch.spec).get("output_seconds")]
    marking = f"UPDATE jobs SET retention_seconds = {_THIRTY_DAYS} WHERE id = ANY(:ids)"
    connection.execute(sa.text(marking), {"ids": expiring})
    # An upload that asked for exactly 30 days cannot be told from one that asked for nothing, and is kept too.
    op.execute(
        f"""UPDATE files SET expires_at = NULL
        WHERE purpose IN ('batch', 'batch_output') AND {_HAS_THE_DEFAULT_LIFE} AND NOT EXISTS (
            SELECT FROM jobs, unnest(ARRAY[output_file_id, error_file_id]) chosen
            WHERE retention_seconds IS NOT NULL AND chosen = files.id)"""
    )
    op.execute(f"UPDATE uploads SET file_seconds = NULL WHERE purpose = 'batch' AND file_seconds = {_THIRTY_DAYS}")


def _share_budgets() -> None:
    for table in ("jobs", "shards"):
        op.add_column(table, sa.Column("guessed_tokens", sa.BigInteger(), nullable=False, server_default="0"))
    op.create_table(
        "allowances",
        sa.Column("job_id", sa.Text(collation="C"), sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("worker_id", sa.Text(), primary_key=True),
        sa.Column("tokens", sa.BigInteger(), nullable=False, server_default="0"),
    )
