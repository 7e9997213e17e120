"""What the webhook routes take and return."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, StrictBool

from headrace.api.wire.openai import Request, unix_times
from headrace.storage.postgres.database import Row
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


class Webhook(BaseModel):
    id: str
    object: Literal["webhook_endpoint"] = "webhook_endpoint"
    owner: str
    name: str
    url: str
    event_types: list[str]
    signing_secret_hint: str
    created_at: int
    updated_at: int

    @classmethod
    def of(cls, row: Row) -> Self:
        times = unix_times(row, "created_at", "updated_at")
        secret = {"signing_secret": row.secret, "signing_secret_hint": f"whsec_...{row.secret[-4:]}"}
        return cls.model_validate(row._asdict() | times | secret)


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


class Delivery(BaseModel):
    """`id` is sent as `webhook-id`. `status_code` is the latest try's, and `last_error` the latest that failed."""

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
    created_at: int
    attempted_at: int | None
    next_attempt_at: int | None

    @classmethod
    def of(cls, row: Row) -> Self:
        times = unix_times(row, "created_at", "attempted_at", "next_attempt_at")
        return cls.model_validate(row._asdict() | times)
