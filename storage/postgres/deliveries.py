"""The queue of webhook events: one delivery for each event and endpoint, kept afterwards as its record."""

from collections.abc import Sequence
from datetime import timedelta

import sqlalchemy as sa

from headrace.base.ids import new_id
from headrace.storage.postgres import webhooks
from headrace.storage.postgres.database import Database, Row, Transaction
from headrace.storage.postgres.keys import Caller
from headrace.storage.postgres.tables import webhook_deliveries, webhook_endpoints

_LIFE = timedelta(hours=72)
_LONGEST_PAUSE_SECONDS = 3600

_deliveries, _endpoints = webhook_deliveries.c, webhook_endpoints.c


def queue(tx: Transaction, owner: str, event_type: str, job_id: str) -> None:
    # Locked, since an endpoint that was deleted meanwhile would fail the job's own transaction.
    listening = "SELECT id FROM webhook_endpoints WHERE owner = :owner AND :type = ANY(event_types) FOR KEY SHARE"
    event = {"event_id": new_id("evt_"), "event_type": event_type, "job_id": job_id}
    for endpoint in tx.all(listening, owner=owner, type=event_type):
        tx.all(webhook_deliveries.insert().values(id=new_id("wh_"), endpoint_id=endpoint.id, **event))


# In order of how many the sender would then have under way to the endpoint.
_CHOSEN = """
SELECT due.id FROM webhook_endpoints e, cardinality(array_positions(CAST(:busy AS text[]), e.id)) AS busy, LATERAL (
    SELECT id, attempts, next_attempt_at FROM webhook_deliveries
    WHERE endpoint_id = e.id AND status = 'pending' AND next_attempt_at <= now()
    ORDER BY next_attempt_at LIMIT :most_each - busy FOR NO KEY UPDATE SKIP LOCKED) due
ORDER BY busy + row_number() OVER (PARTITION BY e.id ORDER BY due.next_attempt_at), due.attempts LIMIT :most"""


def claim(db: Database, seconds: float, busy: Sequence[str], most_each: int, most: int) -> list[Row]:
    """Lease deliveries that are due, each with its endpoint's `url` and `secrets`.

    `busy` has an endpoint's id for each that is under way.
    """
    chosen = sa.text(f"ANY(ARRAY({_CHOSEN}))").bindparams(busy=list(busy), most_each=most_each, most=most)
    now = sa.func.now()
    leasing = (
        webhook_deliveries.update()
        .where(_deliveries.id == chosen, _deliveries.endpoint_id == _endpoints.id)
        .values(attempts=_deliveries.attempts + 1, attempted_at=now, next_attempt_at=now + timedelta(seconds=seconds))
    )
    return db.all(leasing.returning(webhook_deliveries, _endpoints.url, webhooks.SECRETS))


def mark_delivered(db: Database, delivery: Row, status_code: int | None) -> None:
    """Even if its lease has passed: the receiver has it."""
    done = {"status": "delivered", "status_code": status_code, "next_attempt_at": None}
    db.all(webhook_deliveries.update().where(_deliveries.id == delivery.id).values(done))


def back_off(db: Database, delivery: Row, status_code: int | None, error: str) -> bool:
    """Note a try that failed. Returns whether it was the last."""
    last_at = delivery.created_at + _LIFE
    is_last: bool = delivery.attempted_at >= last_at
    pause = timedelta(seconds=min(2**delivery.attempts, _LONGEST_PAUSE_SECONDS))
    held = sa.and_(_deliveries.id == delivery.id, _deliveries.attempts == delivery.attempts)
    noting = (
        webhook_deliveries.update()
        .where(held, _deliveries.status == "pending")
        .values(
            status="failed" if is_last else "pending",
            next_attempt_at=None if is_last else sa.func.least(sa.func.now() + pause, last_at),
            status_code=status_code,
            last_error=error,
        )
    )
    db.all(noting)
    return is_last


def hasten(db: Transaction, endpoint_id: str) -> None:
    """Make all that waits for an endpoint due now."""
    statement = "UPDATE webhook_deliveries SET next_attempt_at = now() WHERE endpoint_id = :id AND status = 'pending'"
    db.all(statement, id=endpoint_id)


def page(db: Database, caller: Caller, after: str | None, limit: int, **wanted: str | None) -> list[Row]:
    """Newest first. `wanted` filters by column."""
    query = sa.select(webhook_deliveries).join(webhook_endpoints).where(webhooks.visible(caller))
    if after:
        query = query.where(_deliveries.id < after)
    query = query.where(*(_deliveries[name] == value for name, value in wanted.items() if value))
    return db.all(query.order_by(_deliveries.id.desc()).limit(limit))


def forget_old(db: Database, seconds: float) -> None:
    old = _deliveries.attempted_at < sa.func.now() - timedelta(seconds=seconds)
    db.all(webhook_deliveries.delete().where(_deliveries.status != "pending", old))
