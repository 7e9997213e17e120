"""`request_digest` becomes a digest of the job that was asked for, with every default left out.

It was a digest of the request's body, in which the first release's fields stood even at their defaults. This file
repeats what `identity_of` in the api did when it was written, and the defaults of that time.
"""

import hashlib
import json

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_GROUPS = ("read", "output", "truncate", "chunk")
_NOT_COMPARED = ("name", "ignored")
_DEFAULTS = {
    "task": "generate",
    "params": {},
    "priority": 0,
    "confidence": False,
    "scores": False,
    "read": {},
    "overlap": 0,
    "header": True,
    "number_formats": True,
    "pad_short_rows": False,
    "skip_invalid_lines": False,
}
# A new Message Batch is known by its body's bytes, before and after.
_JOBS = """
    SELECT j.id, j.kind, j.parent_id, j.endpoint, j.model, j.priority, j.spec, parent.token_budget AS parents_budget
    FROM jobs j LEFT JOIN jobs parent ON parent.id = j.parent_id
    WHERE j.id > :after AND j.request_digest IS NOT NULL AND (j.kind <> 'message_batch' OR j.parent_id IS NOT NULL)
    ORDER BY j.id LIMIT 200"""


def upgrade() -> None:
    connection = op.get_bind()
    after = ""
    while jobs := connection.execute(sa.text(_JOBS), {"after": after}).all():
        digests = []
        for job in jobs:
            settings = json.loads(job.spec)
            if job.kind == "table":
                # The same request now gives a retry its job's budget.
                settings["max_total_tokens"] = settings.get("max_total_tokens") or job.parents_budget
            model = job.model if job.parent_id else None
            identity = [job.parent_id, job.endpoint, model, job.priority, without_defaults(settings)]
            text = json.dumps(identity, sort_keys=True, separators=(",", ":"))
            digests.append({"id": job.id, "digest": hashlib.sha256(text.encode()).digest()})
        connection.execute(sa.text("UPDATE jobs SET request_digest = :digest WHERE id = :id"), digests)
        after = jobs[-1].id


def without_defaults(settings: dict[str, object]) -> dict[str, object]:
    kept = {}
    for name, value in settings.items():
        if name in _GROUPS and isinstance(value, dict):
            value = without_defaults(value)
        if name not in _NOT_COMPARED and value != _DEFAULTS.get(name):
            kept[name] = value
    return kept
