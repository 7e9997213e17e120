"""An account of the rows and tokens that workers have run, which outlives the jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"

# A segment with fence 0 holds answers that no worker ran. Only shards have tokens, so a shard counts on its last day.
_RAN = """
INSERT INTO usage (job_id, model, day, stripe, owner, rows, input_tokens, cached_tokens, output_tokens)
SELECT coalesce(j.part_of, j.id), j.model, ran.day, 0, j.owner,
    sum(ran.rows), sum(s.input_tokens), sum(s.cached_tokens), sum(s.output_tokens)
FROM (
    SELECT shard_id, sum(completed + failed) AS rows, (max(created_at) AT TIME ZONE 'UTC')::date AS day
    FROM segments WHERE fence > 0 GROUP BY shard_id
) ran JOIN shards s ON s.id = ran.shard_id JOIN jobs j ON j.id = s.job_id
WHERE j.model IS NOT NULL GROUP BY 1, 2, 3, 5"""
_RAN_NOTHING = """
INSERT INTO usage (job_id, model, day, stripe, owner, input_tokens, cached_tokens, output_tokens)
SELECT id, model, (ended_at AT TIME ZONE 'UTC')::date, 0, owner, input_tokens, cached_tokens, output_tokens FROM jobs
WHERE ended_at IS NOT NULL AND model IS NOT NULL AND part_of IS NULL
    AND NOT EXISTS (SELECT FROM usage WHERE job_id = jobs.id)"""


def upgrade() -> None:
    counts = ("rows", "input_tokens", "cached_tokens", "output_tokens")
    op.create_table(
        "usage",
        sa.Column("job_id", sa.Text(collation="C"), primary_key=True),
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("day", sa.Date, primary_key=True),
        sa.Column("stripe", sa.Integer, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False, server_default="0") for name in counts),
    )
    op.execute(_RAN)
    op.execute(_RAN_NOTHING)
    op.create_index("usage_by_day", "usage", ["day"])
