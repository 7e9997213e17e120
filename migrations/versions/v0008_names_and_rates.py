"""Jobs are found by name and by the job that they retry, and a job's speed leaves out what it did not run."""

import json
import unicodedata

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("name_key", sa.Text()))
    op.add_column("jobs", sa.Column("known", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("resumed_at", sa.DateTime(timezone=True)))
    op.create_index("jobs_by_parent", "jobs", ["parent_id"], postgresql_where=sa.text("parent_id IS NOT NULL"))
    op.execute(
        """UPDATE jobs SET known = counted.rows
        FROM (SELECT job_id, sum(completed + failed) AS rows FROM segments WHERE fence = 0 GROUP BY job_id) counted
        WHERE counted.job_id = jobs.id"""
    )
    connection = op.get_bind()
    named = connection.execute(sa.text("SELECT id, name FROM jobs WHERE name IS NOT NULL")).all()
    keying = """
        UPDATE jobs SET name_key = named.key
        FROM unnest(CAST(:ids AS text[]), CAST(:keys AS text[])) named (id, key) WHERE named.id = jobs.id"""
    keys = [_key(json.loads(job.name)) for job in named]
    connection.execute(sa.text(keying), {"ids": [job.id for job in named], "keys": keys})


def _key(name: str) -> str:
    folded = unicodedata.normalize("NFKC", name).casefold()
    return folded.replace("\0", " ").encode("utf-8", "replace").decode()
