"""One exchange with an OpenAI-compatible server, whatever it sends back."""

import asyncio
import re
from contextlib import suppress
from typing import NamedTuple

import aiohttp
import msgspec

from headrace.base.errors import EngineDead
from headrace.base.settings import MIB, ModelSettings
from headrace.formats import jsontext
from headrace.jobs.endpoints import Body

# These stand in for an HTTP status: the connection broke, or a 200 did not answer its request.
BROKEN = 0
ODD = 1

SALT_FIELD = "cache_salt"

_MOST_REPLY_BYTES = 256 * MIB
_LONGEST_RETRY_AFTER = 300
_WANTS_NEWER_CAP = re.compile(r"(?is)(unsupported|not supported).*max_completion_tokens")


class Response(NamedTuple):
    status: int
    body: Body
    message: str = ""
    retry_after: float = 0

    @property
    def ok(self) -> bool:
        return self.status == 200

    @property
    def is_out_of_quota(self) -> bool:
        error = self.body.get("error")
        kinds = (error.get("code"), error.get("type")) if isinstance(error, dict) else ()
        return self.status == 402 or "insufficient_quota" in kinds


class Server:
    def __init__(self, model: ModelSettings) -> None:
        self._model = model
        self._base_url = str(model.base_url).rstrip("/")
        # The paths that have refused `max_tokens`, as some of OpenAI's models do. Other servers ignore its successor.
        self._newer_cap: set[str] = set()

    async def open(self) -> None:
        headers = {"Content-Type": "application/json"}
        if self._model.api_key:
            headers["Authorization"] = f"Bearer {self._model.api_key}"
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=self._model.concurrency),
            timeout=aiohttp.ClientTimeout(sock_connect=10),
            headers=headers,
        )
        try:
            async with asyncio.timeout(30), self._session.get(f"{self._base_url}/models") as response:
                if response.status == 401:
                    raise EngineDead("The model's server refuses its api_key (HTTP 401).")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise EngineDead(f"The model's base_url does not answer: {type(error).__name__}.") from None

    async def close(self) -> None:
        await self._session.close()

    async def ask(self, path: str, body: Body) -> Response:
        if path in self._newer_cap:
            return await self._post(path, _with_newer_cap(body))
        response = await self._post(path, body)
        if response.status == 400 and "max_tokens" in body and _WANTS_NEWER_CAP.search(response.message):
            response = await self._post(path, _with_newer_cap(body))
            if response.ok:
                self._newer_cap.add(path)
        return response

    async def _post(self, path: str, body: Body) -> Response:
        # vLLM serves /classify beside /v1, and not under it.
        base_url = self._base_url if path.startswith("/v1/") else self._base_url.removesuffix("/v1")
        url = base_url + path.removeprefix("/v1")
        request = msgspec.json.encode({**body, "model": self._model.source})
        content = bytearray()
        try:
            async with self._session.post(url, data=request, allow_redirects=False) as response:
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > _MOST_REPLY_BYTES:
                        return Response(ODD, {}, f"It is longer than {_MOST_REPLY_BYTES:,} bytes, the limit.")
        except (aiohttp.ClientError, TimeoutError) as error:
            return Response(BROKEN, {}, type(error).__name__)
        if salt := body.get(SALT_FIELD):
            # An error may quote the whole request.
            content = content.replace(salt.encode(), b"")
        return _parsed(response.status, bytes(content), response.headers.get("Retry-After", ""))


def _with_newer_cap(body: Body) -> Body:
    renamed = dict(body)
    cap = renamed.pop("max_tokens", None)
    if cap is not None and renamed.get("max_completion_tokens") is None:
        renamed["max_completion_tokens"] = cap
    return renamed


def _parsed(status: int, content: bytes, retry_after: str) -> Response:
    body: Body = {}
    if not jsontext.too_deep(content):
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            body = msgspec.json.decode(content, type=Body)
    if status == 200 and body and not body.get("error"):
        return Response(status, body)
    error = body.get("error", body)
    message = error.get("message") if isinstance(error, dict) else error
    text = content[:500].decode("utf-8", "replace")
    failure = ODD if status < 300 else status
    return Response(failure, body, str(message or f"HTTP {status}: {text}"), _seconds(retry_after))


def _seconds(retry_after: str) -> float:
    with suppress(ValueError):
        return max(0, min(float(retry_after), _LONGEST_RETRY_AFTER))
    return 0
