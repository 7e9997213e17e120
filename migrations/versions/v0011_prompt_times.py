"""A retry keeps the time that chat templates were told in the job that it retries."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("prompt_time", sa.DateTime(timezone=True)))
