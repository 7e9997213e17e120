"""Webhook endpoints. A secret is stored in the clear, since signing needs the secret itself."""

import base64
import secrets
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import array

from headrace.base.errors import NotFound, OverLimit
from headrace.base.ids import is_id, new_id
from headrace.storage.postgres.database import Database, Lock, Transaction
from headrace.storage.postgres.keys import Caller
from headrace.storage.postgres.tables import ENDED, webhook_endpoints

EVENT_TYPES = [f"{subject}.{status}" for subject in ("batch", "job") for status in ENDED]
_MOST_ENDPOINTS = 20
_OLD_SECRET_LIFE = timedelta(hours=24)

_endpoints = webhook_endpoints.c
_old_secret = sa.case((_endpoints.old_secret_until > sa.func.now(), _endpoints.old_secret))
# The secrets that sign an event: the current one, and for a day after a rotation the old one.
SECRETS = sa.func.array_remove(array([_endpoints.secret, _old_secret]), sa.null()).label("secrets")
_COLUMNS = (webhook_endpoints, _endpoints.secret.label("signing_secret"), SECRETS)


@dataclass(frozen=True)
class WebhookEndpoint:
    id: str
    owner: str
    name: str
    event_types: list[str]
    created_at: datetime
    updated_at: datetime
    url: str = field(repr=False)
    signing_secret: str = field(repr=False)
    secrets: list[str] = field(repr=False)

    @property
    def signing_secret_hint(self) -> str:
        return f"whsec_...{self.signing_secret[-4:]}"


def visible(caller: Caller) -> sa.ColumnElement[bool]:
    return sa.true() if caller.admin else _endpoints.owner == caller.owner


def _new_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


def create(db: Database, owner: str, name: str, url: str, event_types: list[str]) -> WebhookEndpoint:
    with db.transaction() as tx:
        # Without the lock, requests sent together could all pass the limit.
        tx.lock(Lock.NEW_WEBHOOK, owner)
        if tx.number("SELECT count(*) FROM webhook_endpoints WHERE owner = :owner", owner=owner) >= _MOST_ENDPOINTS:
            message = f"You have {_MOST_ENDPOINTS} webhook endpoints, the limit. Delete one."
            raise OverLimit(message, code="webhook_limit_exceeded")
        adding = webhook_endpoints.insert().values(
            id=new_id("whe_"), owner=owner, name=name, url=url, event_types=event_types, secret=_new_secret()
        )
        return tx.fetch_one(WebhookEndpoint, adding.returning(*_COLUMNS))


def _matching(caller: Caller, endpoint_id: str) -> sa.ColumnElement[bool]:
    return sa.and_(_endpoints.id == endpoint_id, visible(caller)) if is_id(endpoint_id) else sa.false()


def _found(db: Transaction, endpoint_id: str, statement: sa.Executable) -> WebhookEndpoint:
    if endpoint := db.fetch_first(WebhookEndpoint, statement):
        return endpoint
    raise NotFound(f"No such webhook endpoint: {endpoint_id!r:.100}.", param="webhook_endpoint_id")


def get(db: Transaction, caller: Caller, endpoint_id: str) -> WebhookEndpoint:
    return _found(db, endpoint_id, sa.select(*_COLUMNS).where(_matching(caller, endpoint_id)))


def page(db: Database, caller: Caller, after: str | None, limit: int) -> list[WebhookEndpoint]:
    """Newest first."""
    query = sa.select(*_COLUMNS).where(visible(caller)).order_by(_endpoints.id.desc()).limit(limit)
    return db.fetch(WebhookEndpoint, query.where(_endpoints.id < after) if after else query)


def update(db: Transaction, caller: Caller, endpoint_id: str, changes: dict[str, object]) -> WebhookEndpoint:
    changing = webhook_endpoints.update().values(**changes, updated_at=sa.func.now())
    return _found(db, endpoint_id, changing.where(_matching(caller, endpoint_id)).returning(*_COLUMNS))


def rotate_secret(db: Database, caller: Caller, endpoint_id: str, keep_old: bool) -> WebhookEndpoint:
    changes: dict[str, object] = {
        "secret": _new_secret(),
        "old_secret": _endpoints.secret if keep_old else None,
        "old_secret_until": sa.func.now() + _OLD_SECRET_LIFE,
    }
    return update(db, caller, endpoint_id, changes)


def remove(db: Transaction, caller: Caller, endpoint_id: str) -> None:
    """Delete an endpoint and all its deliveries, sent or not."""
    _found(db, endpoint_id, webhook_endpoints.delete().where(_matching(caller, endpoint_id)).returning(*_COLUMNS))
