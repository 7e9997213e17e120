"""A job may reuse another's answers, read another's results, and have a budget. Workers note how fast they were."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("reuse_id", sa.Text()))
    op.add_column("jobs", sa.Column("input_job_id", sa.Text()))
    op.add_column("jobs", sa.Column("token_budget", sa.BigInteger()))
    op.add_column("jobs", sa.Column("over_budget", sa.Boolean(), nullable=False, server_default="false"))
    counts = ("requests", "input_tokens", "cached_tokens", "output_tokens")
    op.create_table(
        "spells",
        sa.Column("id", sa.BigInteger(), sa.Identity(), primary_key=True),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        *(sa.Column(name, sa.BigInteger(), nullable=False, server_default="0") for name in counts),
    )
    op.create_index("spells_by_model", "spells", ["model", "id"])
