"""A worker lists every model that it serves, and names the one that it is about to change to."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("workers", sa.Column("models", JSONB()))
    op.add_column("workers", sa.Column("next_model", sa.Text()))
