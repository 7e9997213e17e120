"""What the webhook routes take and return."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, StrictBool

from headrace.api.wire.openai import FromRow, Request, UnixTime
from headrace.storage.postgres.webhooks import EVENT_TYPES

if TYPE_CHECKING:
    EventType = str
else:
    EventType = Literal[*EVENT_TYPES]

Name = Annotated[str, Field(min_length=1, max_length=200)]
Url = Annotated[str, Field(max_length=2000, pattern=r"^[^\x00-\x20\x7f]*$")]
Subscribed = Annotated[list[EventType], Field(min_length=1), AfterValidator(lambda types: list(dict.fromkeys(types)))]
DeliveryStatus = Literal["pending", "delivered", "failed"]


class NewWebhook(Request):
    name: Name
    url: Url
    event_types: Subscribed


class WebhookChanges(Request):
    name: Name | None = None
    url: Url | None = None
    event_types: Subscribed | None = None


class Rotation(Request):
    keep_old_secret_active_for_24_hours: StrictBool = False


class WebhookTest(Request):
    event_type: EventType


class Webhook(FromRow):
    id: str
    object: Literal["webhook_endpoint"] = "webhook_endpoint"
    owner: str
    name: str
    url: str
    event_types: list[str]
    signing_secret_hint: str
    created_at: UnixTime
    updated_at: UnixTime


class WebhookWithSecret(Webhook):
    signing_secret: str = Field(repr=False)


class WebhookTestResult(BaseModel):
    """`success` says only that the receiver answered."""

    object: Literal["webhook_endpoint.test"] = "webhook_endpoint.test"
    webhook_endpoint_id: str
    event_type: str
    status_code: int
    success: Literal[True] = True


class EventTypes(BaseModel):
    object: Literal["list"] = "list"
    data: list[str]


class Delivery(FromRow):
    """`id` is sent as `webhook-id`. `status_code` is from the latest try, and `last_error` from the latest failure."""

    id: str
    object: Literal["webhook_delivery"] = "webhook_delivery"
    endpoint_id: str
    event_id: str
    event_type: str
    job_id: str
    status: DeliveryStatus
    attempts: int
    status_code: int | None
    last_error: str | None
    created_at: UnixTime
    attempted_at: UnixTime | None
    next_attempt_at: UnixTime | None
