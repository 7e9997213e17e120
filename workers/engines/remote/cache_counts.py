"""What a remote server says of its cache, which a row may be told only if the server keeps owners apart."""

import asyncio
import math
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from headrace.jobs.endpoints import MESSAGES, RESPONSES, Body, Endpoint
from headrace.jobs.records import Reply
from headrace.workers.engines.remote.server import Response

# A server that ignores salts, but spreads requests over several caches, may pass one round by chance.
_ROUNDS = 3
_PROOF_SECONDS = 60
# A proof may have failed only because the server was busy.
_RETRY_SECONDS = 600
# In a reply's usage, any other field may follow from the cached count, as a price or a time does.
_SAFE_USAGE_FIELDS = {
    *("prompt_tokens", "completion_tokens", "completion_tokens_details", "total_tokens"),
    *("input_tokens", "output_tokens", "output_tokens_details"),
}
# llama.cpp, SGLang and vLLM reveal the cached count in these fields, outside the usage.
_REVEALING_FIELDS = ("timings", "tokens_cached", "sglext", "metrics")
_ANTHROPIC_CACHE_FIELDS = ("cache_read_input_tokens", "cache_creation_input_tokens")


class SaltProof:
    """Tests that a server keeps a cache for each salt, since a server may accept a salt and ignore it."""

    def __init__(self, kind: Endpoint, ask: Callable[[Body, str], Awaitable[Response]]) -> None:
        """`ask` takes a request and a salt."""
        self._kind = kind
        self._ask = ask
        self._holds = False
        self._tried_at = -math.inf
        self._trying = asyncio.Lock()

    async def covers(self, reply: Body) -> bool:
        """Whether this reply may keep its cached count. A server that never reports a cache is not tested."""
        if self._holds or b"cache" not in msgspec.json.encode(reply.get("usage")):
            return self._holds
        async with self._trying:
            if not self._holds and time.monotonic() > self._tried_at + _RETRY_SECONDS:
                with suppress(TimeoutError):
                    self._holds = await asyncio.wait_for(self._try(), _PROOF_SECONDS)
                self._tried_at = time.monotonic()
        return self._holds

    async def _try(self) -> bool:
        """One prompt must be new under each new salt, and cached when that salt comes again."""
        # Some hundreds of tokens, since a cache holds only whole blocks.
        request = self._kind.canary("") | self._kind.asking(secrets.token_hex(160))
        for _ in range(_ROUNDS):
            salt = secrets.token_hex(16)
            if await self._cached(request, salt) != 0 or not await self._cached(request, salt):
                return False
        return True

    async def _cached(self, request: Body, salt: str) -> int | None:
        response = await self._ask(request, salt)
        if not response.ok:
            return None
        usage = self._kind.summarise(Reply(200, msgspec.json.encode(response.body))).usage
        details = usage and usage.prompt_tokens_details
        return (details.cached_tokens or 0) if details else 0


def hide(path: str, reply: Body) -> None:
    """Make a reply the same whatever was cached."""
    for name in _REVEALING_FIELDS:
        reply.pop(name, None)
    usage = reply.get("usage")
    if not isinstance(usage, dict):
        return
    kept = reply["usage"] = {name: value for name, value in usage.items() if name in _SAFE_USAGE_FIELDS}
    if path == MESSAGES:
        # Anthropic's input_tokens leave out the tokens that were read from the cache or written to it.
        counts = (usage.get(name) for name in ("input_tokens", *_ANTHROPIC_CACHE_FIELDS))
        kept["input_tokens"] = sum(count for count in counts if type(count) is int)
    elif path == RESPONSES:
        # OpenAI's SDK requires these fields in a response.
        kept["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
