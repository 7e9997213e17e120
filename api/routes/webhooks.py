"""OpenAI's webhook endpoints, and Headrace's own list of their deliveries."""

from datetime import UTC, datetime

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool

from headrace.api.http.access import CallerDep, ServicesDep
from headrace.api.http.parameters import Id, Limit
from headrace.api.wire import webhooks as wire
from headrace.api.wire.openai import Deleted, Page
from headrace.base.errors import BadRequest
from headrace.base.ids import new_id
from headrace.storage.postgres import deliveries, webhooks
from headrace.storage.webhooks.hosts import allowed_url
from headrace.storage.webhooks.message import Event, Message

router = APIRouter(tags=["webhooks"])


@router.post("/webhook_endpoints")
def create_webhook(body: wire.NewWebhook, caller: CallerDep, services: ServicesDep) -> wire.WebhookWithSecret:
    allowed_url(body.url, services.settings.webhook_hosts)
    return wire.WebhookWithSecret.of(webhooks.create(services.db, caller.owner, body.name, body.url, body.event_types))


@router.get("/webhook_endpoints")
def list_webhooks(caller: CallerDep, services: ServicesDep, limit: Limit = 20, after: Id = None) -> Page[wire.Webhook]:
    found = webhooks.page(services.db, caller, after, limit + 1)
    return Page[wire.Webhook].of([wire.Webhook.of(endpoint) for endpoint in found], limit)


@router.get("/webhook_endpoints/{webhook_endpoint_id}")
def get_webhook(webhook_endpoint_id: str, caller: CallerDep, services: ServicesDep) -> wire.Webhook:
    return wire.Webhook.of(webhooks.get(services.db, caller, webhook_endpoint_id))


@router.post("/webhook_endpoints/{webhook_endpoint_id}")
def update_webhook(
    webhook_endpoint_id: str, caller: CallerDep, services: ServicesDep, body: wire.WebhookChanges | None = None
) -> wire.Webhook:
    """Events that are waiting go to a new `url` at once."""
    endpoint = webhooks.get(services.db, caller, webhook_endpoint_id)
    given = body.model_dump(exclude_none=True) if body else {}
    changes = {name: value for name, value in given.items() if value != getattr(endpoint, name)}
    if not changes:
        return wire.Webhook.of(endpoint)
    if "url" in changes:
        allowed_url(changes["url"], services.settings.webhook_hosts)
    with services.db.transaction() as tx:
        endpoint = webhooks.update(tx, caller, endpoint.id, changes)
        if "url" in changes:
            deliveries.make_due(tx, endpoint.id)
    return wire.Webhook.of(endpoint)


@router.delete("/webhook_endpoints/{webhook_endpoint_id}")
def delete_webhook(webhook_endpoint_id: str, caller: CallerDep, services: ServicesDep) -> Deleted:
    webhooks.remove(services.db, caller, webhook_endpoint_id)
    return Deleted(id=webhook_endpoint_id, object="webhook_endpoint.deleted")


@router.post("/webhook_endpoints/{webhook_endpoint_id}/rotate_secret")
def rotate_webhook_secret(
    webhook_endpoint_id: str, caller: CallerDep, services: ServicesDep, body: wire.Rotation | None = None
) -> wire.WebhookWithSecret:
    keep_old = (body or wire.Rotation()).keep_old_secret_active_for_24_hours
    return wire.WebhookWithSecret.of(webhooks.rotate_secret(services.db, caller, webhook_endpoint_id, keep_old))


@router.post("/webhook_endpoints/{webhook_endpoint_id}/test")
async def test_webhook(
    webhook_endpoint_id: str, body: wire.WebhookTest, caller: CallerDep, services: ServicesDep
) -> wire.WebhookTestResult:
    """Sends a sample event, once. If the receiver takes it, events that are waiting follow at once."""
    from headrace.storage.webhooks.sending import send

    endpoint = await run_in_threadpool(webhooks.get, services.db, caller, webhook_endpoint_id)
    subject = body.event_type.partition(".")[0]
    event = Event(new_id("evt_"), body.event_type, f"{subject}_sample", datetime.now(UTC))
    receipt = await send(Message(new_id("wh_"), event, endpoint.url, endpoint.secrets), services.settings.webhook_hosts)
    if receipt.status_code is None:
        raise BadRequest(str(receipt.error), code="webhook_unreachable", param="url")
    if receipt.error is None:
        await run_in_threadpool(deliveries.make_due, services.db, endpoint.id)
    return wire.WebhookTestResult(
        webhook_endpoint_id=endpoint.id, event_type=event.type, status_code=receipt.status_code
    )


@router.get("/webhook_event_types")
def list_event_types(_: CallerDep) -> wire.EventTypes:
    return wire.EventTypes(data=webhooks.EVENT_TYPES)


@router.get("/webhook_deliveries")
def list_deliveries(
    caller: CallerDep,
    services: ServicesDep,
    limit: Limit = 20,
    after: Id = None,
    endpoint_id: Id = None,
    job_id: Id = None,
    status: wire.DeliveryStatus | None = None,
) -> Page[wire.Delivery]:
    """Newest first."""
    if endpoint_id:
        webhooks.get(services.db, caller, endpoint_id)
    wanted = {"endpoint_id": endpoint_id, "job_id": job_id, "status": status}
    found = deliveries.page(services.db, caller, after, limit + 1, **wanted)
    return Page[wire.Delivery].of([wire.Delivery.of(delivery) for delivery in found], limit)
