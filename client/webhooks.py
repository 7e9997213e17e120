"""Webhook endpoints and their deliveries, as `Client.webhooks`. Each method returns its route's JSON."""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

from headrace.client.connection import Connection


def _path(endpoint_id: str, tail: str = "") -> str:
    return f"/webhook_endpoints/{quote(endpoint_id, safe='')}{tail}"


class Webhooks:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _post(self, path: str, **body: object) -> dict[str, Any]:
        return dict(self._connection.request("POST", path, body))

    def create(self, url: str, *, name: str | None = None, event_types: Sequence[str] | None = None) -> dict[str, Any]:
        """By default the endpoint gets every event. Keep its `signing_secret`, which is not shown again."""
        if event_types is None:
            event_types = self._connection.request("GET", "/webhook_event_types")["data"]
        return self._post("/webhook_endpoints", url=url, name=name or "webhook", event_types=event_types)

    def list(self) -> Iterator[dict[str, Any]]:
        """Newest first."""
        return self._connection.pages("/webhook_endpoints", 100)

    def retrieve(self, endpoint_id: str) -> dict[str, Any]:
        return dict(self._connection.request("GET", _path(endpoint_id)))

    def update(
        self,
        endpoint_id: str,
        *,
        url: str | None = None,
        name: str | None = None,
        event_types: Sequence[str] | None = None,
    ) -> dict[str, Any]:
        return self._post(_path(endpoint_id), url=url, name=name, event_types=event_types)

    def delete(self, endpoint_id: str) -> None:
        self._connection.request("DELETE", _path(endpoint_id))

    def rotate_secret(self, endpoint_id: str, *, keep_old: bool = False) -> dict[str, Any]:
        """With `keep_old`, both secrets sign for 24 hours."""
        return self._post(_path(endpoint_id, "/rotate_secret"), keep_old_secret_active_for_24_hours=keep_old)

    def test(self, endpoint_id: str, event_type: str | None = None) -> dict[str, Any]:
        """Send a sample event: by default, of the endpoint's first type."""
        event_type = event_type or self.retrieve(endpoint_id)["event_types"][0]
        return self._post(_path(endpoint_id, "/test"), event_type=event_type)

    def deliveries(
        self, endpoint_id: str | None = None, *, job_id: str | None = None, status: str | None = None
    ) -> Iterator[dict[str, Any]]:
        """Newest first."""
        return self._connection.pages("/webhook_deliveries", 100, endpoint_id=endpoint_id, job_id=job_id, status=status)
