"""A job may be planned in rounds, and may have another job do a part of its work."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("has_rounds", sa.Boolean, nullable=False, server_default="false"))
    op.add_column("jobs", sa.Column("round_began_at", sa.DateTime(timezone=True)))
    op.add_column("jobs", sa.Column("round_ended_at", sa.DateTime(timezone=True)))
    op.add_column("jobs", sa.Column("part_of", sa.Text))
    op.create_index("jobs_by_whole", "jobs", ["part_of"], unique=True, postgresql_where=sa.text("part_of IS NOT NULL"))
    op.add_column("shards", sa.Column("plan_key", sa.Text))
