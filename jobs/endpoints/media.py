"""Finding, checking and replacing the media URLs in a request."""

import base64
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from headrace.base.errors import BadRow

UNKNOWN_TYPE = "application/octet-stream"
_MEDIA_KEYS = ("image_url", "audio_url", "video_url", "file_url")


@dataclass
class Place:
    """Where a request has a media URL: `holder[key]`, in a part whose field is `field`."""

    field: str
    holder: dict[str, Any]
    key: str

    @property
    def url(self) -> str:
        return str(self.holder[self.key])

    def put(self, url: str) -> None:
        self.holder[self.key] = url


class _Source(Place):
    """The `source` of Anthropic's image block, which is an object that holds a URL or base64."""

    @property
    def url(self) -> str:
        source = self.holder[self.key]
        if source.get("type") == "url":
            return str(source.get("url"))
        return f"data:{source.get('media_type', UNKNOWN_TYPE)};base64,{source.get('data', '')}"

    def put(self, url: str) -> None:
        source = {"type": "url", "url": url}
        if is_data(url):
            media_type, _, data = url[len("data:") :].partition(";base64,")
            source = {"type": "base64", "media_type": media_type, "data": data}
        self.holder[self.key] = source


def has_source(block: dict[str, Any]) -> bool:
    source = block.get("source")
    return isinstance(source, dict) and ("url" in source or "data" in source)


def places(value: object) -> Iterator[Place]:
    if isinstance(value, list):
        for item in value:
            yield from places(item)
    elif isinstance(value, dict):
        for field in _MEDIA_KEYS:
            holder, key = (value[field], "url") if isinstance(value.get(field), dict) else (value, field)
            if isinstance(holder.get(key), str):
                yield Place(field, holder, key)
        if value.get("type") == "image" and has_source(value):
            yield _Source("image_url", value, "source")
        yield from places([value.get("content"), value.get("output")])


def check_host(url: str, hosts: Collection[str]) -> None:
    if not is_data(url) and _host(url) not in hosts:
        raise BadRow(
            f"Media at {url[:200]!r} is not fetched. Send it as a data: URL, or ask the operator to "
            "list its host in media_hosts.",
            code="media_url_not_allowed",
        )


def _host(url: str) -> str | None:
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    # Parsers disagree on where the host ends in a URL with a backslash.
    return parts.hostname if parts.scheme in ("http", "https") and "\\" not in parts.netloc else None


def is_data(url: str) -> bool:
    return url[:5].lower() == "data:"


def data_url(data: bytes, media_type: str = UNKNOWN_TYPE) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def size_of(url: str) -> int:
    """The bytes that a data: URL holds."""
    return (len(url) - url.find(",") - 1) * 3 // 4 - url[-2:].count("=")


def content_of(url: str) -> bytes:
    head, _, encoded = url.partition(",")
    try:
        if head.endswith(";base64"):
            return base64.b64decode(encoded, validate=True)
    except ValueError as error:
        raise BadRow(f"A data: URL is not valid base64: {error}.", code="bad_media") from None
    raise BadRow("A data: URL must look like data:TYPE;base64,DATA.", code="bad_media")


def brief(url: str) -> str:
    """A URL for display. A data: URL is shown as its size."""
    return f"({size_of(url):,} bytes)" if is_data(url) else url


def abridge(value: object) -> None:
    """Replace each data: URL in `value` with its size."""
    for place in places(value):
        place.put(brief(place.url))
