"""The message that a receiver is sent, signed by the Standard Webhooks scheme, and the outcome of sending it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from standardwebhooks import Webhook

from headrace.formats import jsontext

TIMEOUT_SECONDS = 10


class Event(NamedTuple):
    id: str
    type: str
    job_id: str
    created_at: datetime

    def body(self) -> bytes:
        fields = {"id": self.id, "object": "event", "type": self.type, "created_at": int(self.created_at.timestamp())}
        return jsontext.dump(fields | {"data": {"id": self.job_id}})


@dataclass(frozen=True)
class Message:
    """`id` is the same on every try, so that a receiver can tell a repeat."""

    id: str
    event: Event
    url: str = field(repr=False)
    secrets: list[str] = field(repr=False)

    def headers(self) -> dict[str, str]:
        now = datetime.now(UTC).replace(microsecond=0)
        signatures = [Webhook(secret).sign(self.id, now, self.event.body().decode()) for secret in self.secrets]
        return {
            "content-type": "application/json",
            "user-agent": "Headrace",
            "webhook-id": self.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(signatures),
        }


class Receipt(NamedTuple):
    """`error` is None if the receiver took the event. It never quotes the reply, which may be private."""

    status_code: int | None
    error: str | None
