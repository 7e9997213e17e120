"""The queue of webhook events: one delivery for each event and endpoint, kept afterwards as its record."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import sqlalchemy as sa

from headrace.base.ids import new_id
from headrace.storage.postgres import webhooks
from headrace.storage.postgres.database import Database, Transaction
from headrace.storage.postgres.keys import Caller
from headrace.storage.postgres.tables import webhook_deliveries, webhook_endpoints

_LIFE = timedelta(hours=72)
_LONGEST_PAUSE_SECONDS = 3600

_deliveries, _endpoints = webhook_deliveries.c, webhook_endpoints.c


@dataclass(frozen=True)
class Delivery:
    id: str
    endpoint_id: str
    event_id: str
    event_type: str
    job_id: str
    status: str
    attempts: int
    status_code: int | None
    last_error: str | None
    created_at: datetime
    attempted_at: datetime | None
    next_attempt_at: datetime | None


@dataclass(frozen=True)
class ClaimedDelivery(Delivery):
    attempted_at: datetime
    url: str = field(repr=False)
    secrets: list[str] = field(repr=False)


def queue(tx: Transaction, owner: str, event_type: str, job_id: str) -> None:
    # Without the row lock, deleting an endpoint at this moment would fail the transaction that ends the job.
    listening = "SELECT id FROM webhook_endpoints WHERE owner = :owner AND :type = ANY(event_types) FOR KEY SHARE"
    event = {"event_id": new_id("evt_"), "event_type": event_type, "job_id": job_id}
    for endpoint_id in tx.fetch(str, listening, owner=owner, type=event_type):
        tx.execute(webhook_deliveries.insert().values(id=new_id("wh_"), endpoint_id=endpoint_id, **event))


# Deliveries that are due. Those whose endpoint has the fewest tries in flight come first.
_CHOSEN = """
SELECT due.id FROM webhook_endpoints e, cardinality(array_positions(CAST(:busy AS text[]), e.id)) AS busy, LATERAL (
    SELECT id, attempts, next_attempt_at FROM webhook_deliveries
    WHERE endpoint_id = e.id AND status = 'pending' AND next_attempt_at <= now()
    ORDER BY next_attempt_at LIMIT :most_each - busy FOR NO KEY UPDATE SKIP LOCKED) due
ORDER BY busy + row_number() OVER (PARTITION BY e.id ORDER BY due.next_attempt_at), due.attempts LIMIT :most"""


def claim(db: Database, seconds: float, busy: Sequence[str], most_each: int, most: int) -> list[ClaimedDelivery]:
    """Lease deliveries that are due. `busy` lists an endpoint's id once for each try that is in flight to it."""
    chosen = sa.text(f"ANY(ARRAY({_CHOSEN}))").bindparams(busy=list(busy), most_each=most_each, most=most)
    now = sa.func.now()
    leasing = (
        webhook_deliveries.update()
        .where(_deliveries.id == chosen, _deliveries.endpoint_id == _endpoints.id)
        .values(attempts=_deliveries.attempts + 1, attempted_at=now, next_attempt_at=now + timedelta(seconds=seconds))
    )
    return db.fetch(ClaimedDelivery, leasing.returning(webhook_deliveries, _endpoints.url, webhooks.SECRETS))


def mark_delivered(db: Database, delivery: Delivery, status_code: int | None) -> None:
    """This needs no lease, since the receiver has the event either way."""
    done = {"status": "delivered", "status_code": status_code, "next_attempt_at": None}
    db.execute(webhook_deliveries.update().where(_deliveries.id == delivery.id).values(done))


def back_off(db: Database, delivery: ClaimedDelivery, status_code: int | None, error: str) -> bool:
    """Record a failed try, and schedule the next. Returns True if there will be no next try."""
    last_at = delivery.created_at + _LIFE
    is_last = delivery.attempted_at >= last_at
    pause = timedelta(seconds=min(2**delivery.attempts, _LONGEST_PAUSE_SECONDS))
    held = webhook_deliveries.update().filter_by(id=delivery.id, attempts=delivery.attempts, status="pending")
    failing = held.values(status_code=status_code, last_error=error)
    if is_last:
        db.execute(failing.values(status="failed", next_attempt_at=None))
    else:
        db.execute(failing.values(next_attempt_at=sa.func.least(sa.func.now() + pause, last_at)))
    return is_last


def make_due(db: Transaction, endpoint_id: str) -> None:
    """End the back-off of every delivery that waits for an endpoint."""
    statement = "UPDATE webhook_deliveries SET next_attempt_at = now() WHERE endpoint_id = :id AND status = 'pending'"
    db.execute(statement, id=endpoint_id)


def page(db: Database, caller: Caller, after: str | None, limit: int, **wanted: str | None) -> list[Delivery]:
    """Newest first. `wanted` filters by column."""
    query = sa.select(webhook_deliveries).join(webhook_endpoints).where(webhooks.visible(caller))
    if after:
        query = query.where(_deliveries.id < after)
    query = query.where(*(_deliveries[name] == value for name, value in wanted.items() if value))
    return db.fetch(Delivery, query.order_by(_deliveries.id.desc()).limit(limit))


def forget_old(db: Database, seconds: float) -> None:
    old = _deliveries.attempted_at < sa.func.now() - timedelta(seconds=seconds)
    db.execute(webhook_deliveries.delete().where(_deliveries.status != "pending", old))
