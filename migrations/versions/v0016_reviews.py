"""What people have said of a job's answers."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.create_table(
        "judgments",
        sa.Column("job_id", sa.Text(collation="C"), sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("place", sa.Integer, primary_key=True),
        sa.Column("row", sa.BigInteger, nullable=False),
        sa.Column("output", sa.LargeBinary),
        sa.Column("correct", sa.Boolean, nullable=False),
        sa.Column("answer", sa.LargeBinary),
    )
