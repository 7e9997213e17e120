"""A stored table job comes to say what it meant, now that three defaults differ.

Its labels or schema were not told to the model, its temperature was the model's own, and its templates had no tags.
"""

import hashlib
import json
from typing import Any

import sqlalchemy as sa
from alembic import op

from headrace.jobs.prompts.template import from_plain
from headrace.migrations.versions.v0010_job_identities import without_defaults

revision = "0012"
down_revision = "0011"

_JOBS = """
    SELECT id, parent_id, endpoint, model, priority, spec, request_digest FROM jobs
    WHERE id > :after AND kind = 'table' ORDER BY id LIMIT 200"""
_UPDATE = "UPDATE jobs SET spec = :spec, request_digest = :digest WHERE id = :id"


def upgrade() -> None:
    connection = op.get_bind()
    after = ""
    while jobs := connection.execute(sa.text(_JOBS), {"after": after}).all():
        for job in jobs:
            then = json.loads(job.spec)
            now = _as_it_meant(then)
            if now != then:
                changes = {"id": job.id, "spec": json.dumps(now).encode(), "digest": _digest(job, now)}
                connection.execute(sa.text(_UPDATE), changes)
        after = jobs[-1].id


def _as_it_meant(spec: dict[str, Any]) -> dict[str, Any]:
    spec = spec | {name: from_plain(spec[name]) for name in ("prompt", "system", "query") if spec.get(name)}
    if spec.get("choices") or spec.get("schema") is not None:
        params = spec.get("params") or {}
        spec |= {"instruct": False, "params": params | {"temperature": params.get("temperature")}}
    return spec


def _digest(job: sa.Row[Any], spec: dict[str, Any]) -> bytes | None:
    """A repeated request is the same as ever, but a repeated retry inherits what has changed."""
    digest: bytes | None = job.request_digest
    if not (digest and job.parent_id):
        return digest
    identity = [job.parent_id, job.endpoint, job.model, job.priority, without_defaults(spec)]
    return hashlib.sha256(json.dumps(identity, sort_keys=True, separators=(",", ":")).encode()).digest()
