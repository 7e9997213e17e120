"""Jobs and workers say why work waits, and a job names the prefix that it will write to."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("workers", sa.Column("waits", sa.LargeBinary()))
    op.add_column("jobs", sa.Column("wait", sa.LargeBinary()))
    op.add_column("jobs", sa.Column("output_prefix", sa.Text()))
    _note_prefixes(op.get_bind())


def _note_prefixes(connection: sa.Connection) -> None:
    unfinished = sa.text("SELECT id FROM jobs WHERE ended_at IS NULL AND kind = 'table'")
    for job_id in connection.scalars(unfinished).all():
        spec = connection.scalar(sa.text("SELECT spec FROM jobs WHERE id = :id"), {"id": job_id})
        if uri := json.loads(spec).get("output", {}).get("uri"):
            noting = sa.text("UPDATE jobs SET output_prefix = :prefix WHERE id = :id")
            connection.execute(noting, {"id": job_id, "prefix": f"{uri.removesuffix('/')}/"})
