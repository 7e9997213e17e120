"""A job may be one of Anthropic's Message Batches."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("custom_ids", sa.LargeBinary()))
    op.drop_constraint("job_kind", "jobs")
    op.create_check_constraint("job_kind", "jobs", "kind IN ('batch', 'table', 'message_batch')")
