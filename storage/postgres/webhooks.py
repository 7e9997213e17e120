"""Webhook endpoints. A secret is stored as it is, since it signs."""

import base64
import secrets
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import array

from headrace.base.errors import NotFound, OverLimit
from headrace.base.ids import is_id, new_id
from headrace.storage.postgres.database import Database, Row, Transaction
from headrace.storage.postgres.keys import Caller
from headrace.storage.postgres.tables import ENDED, webhook_endpoints

EVENT_TYPES = [f"{subject}.{status}" for subject in ("batch", "job") for status in ENDED]
MOST_ENDPOINTS = 20
_OLD_SECRET_LIFE = timedelta(hours=24)

_endpoints = webhook_endpoints.c
_still_old = sa.case((_endpoints.old_secret_until > sa.func.now(), _endpoints.old_secret))
# Those that sign now.
SECRETS = sa.func.array_remove(array([_endpoints.secret, _still_old]), sa.null()).label("secrets")
_COLUMNS = (webhook_endpoints, SECRETS)


def visible(caller: Caller) -> sa.ColumnElement[bool]:
    return sa.true() if caller.admin else _endpoints.owner == caller.owner


def _new_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


def create(db: Database, owner: str, name: str, url: str, event_types: list[str]) -> Row:
    with db.transaction() as tx:
        # Counted under a lock, so that requests sent together cannot all pass.
        tx.all("SELECT pg_advisory_xact_lock(hashtextextended(:owner, 3))", owner=owner)
        if tx.number("SELECT count(*) FROM webhook_endpoints WHERE owner = :owner", owner=owner) >= MOST_ENDPOINTS:
            message = f"You have {MOST_ENDPOINTS} webhook endpoints, the limit. Delete one."
            raise OverLimit(message, code="webhook_limit_exceeded")
        adding = webhook_endpoints.insert().values(
            id=new_id("whe_"), owner=owner, name=name, url=url, event_types=event_types, secret=_new_secret()
        )
        return tx.one(adding.returning(*_COLUMNS))


def _one(db: Transaction, caller: Caller, endpoint_id: str, statement: Any) -> Row:
    """Run a statement on an endpoint that the caller may see."""
    statement = statement.where(_endpoints.id == endpoint_id, visible(caller))
    endpoint = db.first(statement) if is_id(endpoint_id) else None
    if endpoint is None:
        raise NotFound(f"No such webhook endpoint: {endpoint_id!r:.100}.", param="webhook_endpoint_id")
    return endpoint


def get(db: Transaction, caller: Caller, endpoint_id: str) -> Row:
    return _one(db, caller, endpoint_id, sa.select(*_COLUMNS))


def page(db: Database, caller: Caller, after: str | None, limit: int) -> list[Row]:
    """Newest first."""
    query = sa.select(*_COLUMNS).where(visible(caller)).order_by(_endpoints.id.desc()).limit(limit)
    return db.all(query.where(_endpoints.id < after) if after else query)


def update(db: Transaction, caller: Caller, endpoint_id: str, changes: dict[str, Any]) -> Row:
    changing = webhook_endpoints.update().values(**changes, updated_at=sa.func.now())
    return _one(db, caller, endpoint_id, changing.returning(*_COLUMNS))


def rotate_secret(db: Database, caller: Caller, endpoint_id: str, keep_old: bool) -> Row:
    changes = {
        "secret": _new_secret(),
        "old_secret": _endpoints.secret if keep_old else None,
        "old_secret_until": sa.func.now() + _OLD_SECRET_LIFE,
    }
    return update(db, caller, endpoint_id, changes)


def remove(db: Transaction, caller: Caller, endpoint_id: str) -> None:
    """Its deliveries go with it, sent or not."""
    _one(db, caller, endpoint_id, webhook_endpoints.delete().returning(_endpoints.id))
