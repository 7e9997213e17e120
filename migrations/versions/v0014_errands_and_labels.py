"""Coordinators run errands for one another, and a segment lists the labels that it has."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_table(
        "coordinators",
        sa.Column("id", sa.Text(collation="C"), primary_key=True),
        sa.Column("build", sa.Text, nullable=False),
        sa.Column("cores", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("alive_until", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now()),
    )
    op.create_table(
        "errands",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("build", sa.Text, nullable=False),
        sa.Column("sender", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False, server_default="offered"),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now()),
        sa.CheckConstraint("status IN ('offered', 'taken', 'done', 'failed')", "errand_status"),
    )
    op.add_column("segments", sa.Column("labels", ARRAY(sa.Integer)))
