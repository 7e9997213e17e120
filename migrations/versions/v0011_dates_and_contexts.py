"""A retry keeps its job's time for chat templates, and a job that is cut to fit waits for a worker's context."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("prompt_time", sa.DateTime(timezone=True)))
    op.add_column("jobs", sa.Column("needs_context", sa.Boolean(), nullable=False, server_default="false"))
