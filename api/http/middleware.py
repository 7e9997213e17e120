"""What every request passes first: bounds on its body, and the headers of every reply."""

import asyncio
import json
import re
import secrets
from contextlib import suppress

import msgspec
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from headrace.api.http.failures import envelope
from headrace.base.errors import BadRequest, HeadraceError, Stalled, TooLarge
from headrace.formats import jsontext

# These routes read their own bodies as streams.
_STREAMED = re.compile(r"/v1/(files|uploads/[^/]*/parts|messages/batches)")
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    # With `no-cache`, a browser keeps a reply on its disk, and its Back button shows it to the next user.
    "cache-control": "no-store",
}


def _with_timeout(receive: Receive, seconds: float) -> Receive:
    """Limit each wait for more of a body. The time that a route spends between two waits is not the client's."""
    timeout: float | None = seconds

    async def receive_in_time() -> Message:
        nonlocal timeout
        try:
            async with asyncio.timeout(timeout):
                message = await receive()
        except TimeoutError:
            reason = f"No more of the request's body came for {seconds:g} s, the limit (upload_stall_seconds)."
            raise Stalled(reason) from None
        if not message.get("more_body"):
            # Only a disconnect can follow, and a streamed reply may wait for that as long as it lasts.
            timeout = None
        return message

    return receive_in_time


def _not_json(body: bytes, error: Exception) -> BadRequest:
    """Python writes NaN for a missing value without a word, so the field that holds one is named."""
    found = None
    if b"NaN" in body or b"Infinity" in body:
        with suppress(ValueError):
            found = jsontext.first_non_finite(jsontext.parse(body))
    if found is None:
        return BadRequest(f"The request's body is not valid JSON: {error}", code="invalid_json")
    path, number = found
    param = ".".join(step[:100] for step in path) or None
    message = f"The request's body is not valid JSON: '{param or 'body'}' is {json.dumps(number)}, which JSON lacks."
    return BadRequest(message, code="invalid_json", param=param)


class BodyLimits:
    def __init__(self, app: ASGIApp, max_body_bytes: int, stall_seconds: float) -> None:
        self._app = app
        self._limit = max_body_bytes
        self._stall_seconds = stall_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        request_id = scope["request_id"] = f"req_{secrets.token_hex(16)}"

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                # OpenAI's SDK reads the first name, and Anthropic's the second.
                MutableHeaders(scope=message).update({**_HEADERS, "x-request-id": request_id, "request-id": request_id})
            await send(message)

        if scope["method"] in ("POST", "PUT"):
            receive = _with_timeout(receive, self._stall_seconds)
            try:
                if not _STREAMED.fullmatch(scope["path"]):
                    receive = await self._checked(scope, receive)
            except HeadraceError as error:
                await envelope(scope, error)(scope, receive, send_with_headers)
                return
        await self._app(scope, receive, send_with_headers)

    async def _checked(self, scope: Scope, receive: Receive) -> Receive:
        too_large = TooLarge(f"The request's body is larger than {self._limit:,} bytes, the limit (max_body_bytes).")
        if int(Headers(scope=scope).get("content-length", 0)) > self._limit:
            raise too_large
        body, more = bytearray(), True
        while more:
            message = await receive()
            body += message.get("body", b"")
            more = message.get("more_body", False)
            if len(body) > self._limit:
                raise too_large
        if jsontext.too_deep(bytes(body)):
            raise BadRequest(f"The request's JSON nests deeper than {jsontext.MAX_DEPTH} levels, the limit.")
        try:
            # msgspec refuses NaN and lone surrogates, which FastAPI's parser would accept.
            msgspec.json.decode(body or b"null")
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise _not_json(bytes(body), error) from None
        # `curl -d` labels a JSON body as a form.
        MutableHeaders(scope=scope)["content-type"] = "application/json"
        waiting = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return waiting.pop() if waiting else await receive()

        return replay
