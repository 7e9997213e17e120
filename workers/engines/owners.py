"""Whose row an engine is answering, so that no cache of the engine's serves one owner with another's work."""

import hmac
import re
import secrets
from collections.abc import Iterator
from contextvars import ContextVar
from functools import lru_cache

from headrace.base.settings import Settings
from headrace.jobs.endpoints import Body

# The owner is set in each row's task, and the tasks that the row starts inherit it. So it reaches every request that
# is made for the row, without being in a body that a reply might quote. A probe has no owner.
OWNER: ContextVar[str] = ContextVar("owner", default="")

_OWN_SECRET = secrets.token_hex(32)
_HAS_PASSWORD = re.compile(r"://[^/@]*:[^@]+@").search


class Salts:
    def __init__(self, settings: Settings) -> None:
        # A secret that all workers share is preferred, so that an owner has one cache on a remote server.
        database = settings.database_url or ""
        fallback = database if _HAS_PASSWORD(database) else _OWN_SECRET
        self._secret = settings.s3_secret_key or fallback

    def current(self) -> str:
        """The salt of the owner whose row is being answered."""
        return _salt(self._secret, OWNER.get())


@lru_cache(1024)
def _salt(secret: str, owner: str) -> str:
    return stamp(secret, f"The cache of {owner}")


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
