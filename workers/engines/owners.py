"""Whose row an engine is answering, so that no cache of the engine's serves one owner with another's work."""

import hmac
import re
import secrets
from collections.abc import Iterator
from contextvars import ContextVar
from functools import lru_cache

from headrace.base.errors import BadRow
from headrace.base.settings import Settings
from headrace.jobs.endpoints import Body

# The owner is set in each row's task, and the tasks that the row starts inherit it. So it reaches every request that
# is made for the row, without being in a body that a reply might quote. A probe has no owner.
OWNER: ContextVar[str] = ContextVar("owner", default="")

_OWN_SECRET = secrets.token_hex(32)
_HAS_PASSWORD = re.compile(r"://[^/@]*:[^@]+@").search
_PREVIOUS = "previous_response_id"


class Salts:
    def __init__(self, settings: Settings) -> None:
        # A secret that all workers share is preferred, so that an owner has one cache on a remote server.
        database = settings.database_url or ""
        fallback = database if _HAS_PASSWORD(database) else _OWN_SECRET
        secret = settings.s3_secret_key or fallback
        self._salt_of = lru_cache(1024)(lambda owner: stamp(secret, f"The cache of {owner}"))

    def current(self) -> str:
        """The salt of the owner whose row is being answered."""
        return self._salt_of(OWNER.get())


def stamp(key: str, text: str) -> str:
    """An HMAC, which reveals neither the key nor the text."""
    return hmac.digest(key.encode(), text.encode(errors="backslashreplace"), "sha256")[:16].hex()


def salt_media_names(body: Body, salt: str) -> None:
    """vLLM takes two images or sounds that have one `uuid` for the same, whoever sent them."""
    for part in _parts(list(body.values())):
        if part.get("uuid") is not None:
            part["uuid"] = stamp(salt, f"The media {part['uuid']}")


def _parts(holder: object) -> Iterator[Body]:
    """The content parts of messages. A `uuid` in a schema, a document or a tool's input is for the model to read."""
    if isinstance(holder, list):
        # A prompt may be thousands of token ids, which are not worth a call each.
        for item in holder:
            if isinstance(item, list | dict):
                yield from _parts(item)
    elif isinstance(holder, dict):
        for parts in (holder.get("content"), holder.get("output")):
            if isinstance(parts, list):
                yield from (part for part in parts if isinstance(part, dict))
                yield from _parts(parts)


def stamp_ids(reply: Body, salt: str) -> None:
    """All owners share one account on a remote server, so each response's id is signed for the owner who gets it."""
    for field in ("id", _PREVIOUS):
        if isinstance(reply.get(field), str):
            reply[field] = _stamped(reply[field], salt)


def unstamped(body: Body, salt: str) -> Body:
    """The request with the server's own id. Raises BadRow if it continues a response that its owner was not given."""
    given = body.get(_PREVIOUS)
    if given is None:
        return body
    original = str(given).rpartition("_")[0]
    if given != _stamped(original, salt):
        raise BadRow(f"{_PREVIOUS} is not the id of a response in your own results.", param=_PREVIOUS)
    return body | {_PREVIOUS: original}


def _stamped(original: str, salt: str) -> str:
    return original + "_" + stamp(salt, f"The response {original}")
