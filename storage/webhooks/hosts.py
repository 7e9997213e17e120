"""The addresses that a webhook may be sent to."""

from collections.abc import Collection

from yarl import URL

from headrace.base.errors import BadRequest


def allowed_url(text: str, webhook_hosts: Collection[str]) -> URL:
    """Raises BadRequest unless the host is listed. Call the URL that this returns: a second parser might differ."""
    try:
        url = URL(text)
    except ValueError as error:
        raise _invalid(f"The url cannot be read: {error}.") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise _invalid("The url must start with https:// or http://, and then name a host in webhook_hosts.")
    if not any(_covers(URL(f"//{entry}"), url) for entry in webhook_hosts):
        message = f"{url.host_subcomponent}:{url.port} is not in webhook_hosts. Ask the operator to list it there."
        raise BadRequest(message, code="webhook_host_not_allowed", param="url")
    if url.user or url.password:
        raise _invalid("The url holds a user or a password, which every list would show. Check the signature instead.")
    return url


def _covers(entry: URL, url: URL) -> bool:
    return entry.raw_host == url.raw_host and entry.explicit_port in (None, url.port)


def _invalid(message: str) -> BadRequest:
    return BadRequest(message, code="invalid_value", param="url")
