"""Each segment lists the labels that its answers have, so that a search for a rare label reads few segments.

A label is listed by a checksum, since Postgres's text cannot hold every label. Checksums are stored.
"""

import zlib
from collections.abc import Iterable

from headrace.jobs.endpoints import Endpoint
from headrace.jobs.records import Reply

_HAS_CHOICES = b'"structured_outputs":{"choice":'


def checksum(label: str) -> int:
    return zlib.crc32(label.encode("utf-8", "surrogatepass")) >> 1


def asks_for_label(endpoint: Endpoint, request: bytes) -> bool:
    """For a table's request."""
    return endpoint.gives_labels or _HAS_CHOICES in request


def checksums(endpoint: Endpoint, replies: Iterable[Reply]) -> list[int]:
    outputs = {output for reply in replies if reply.ok for output in endpoint.texts_in(reply.body)}
    return sorted(set(map(checksum, outputs)))


def may_have(endpoint: Endpoint, reply: Reply, label: str) -> bool:
    """This is many times quicker than judging the reply."""
    return reply.ok and label in endpoint.texts_in(reply.body)
