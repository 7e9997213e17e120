"""The `openai` engine: any OpenAI-compatible server that the operator names.

A status does not say whose fault it is: a 403 may be for the key, or for one row's words. So a plain request, the
canary, follows each failure. If the canary fails too, the fault is the server's, and the row is deferred.
"""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import msgspec

from headrace.base.errors import BadRow, EngineDead
from headrace.base.settings import Settings
from headrace.jobs import endpoints
from headrace.jobs.endpoints import Body, Endpoint, confidence
from headrace.jobs.endpoints.endpoint import OddReply, Sample
from headrace.jobs.endpoints.kinds import IMAGES
from headrace.jobs.records import Reply
from headrace.jobs.waits import Wait
from headrace.workers.engines.owners import Salts, salt_media_names
from headrace.workers.engines.protocol import Engine, Pin, Progress, PutOff, backoff, refusal
from headrace.workers.engines.remote import cache_counts, dialects, stored_responses
from headrace.workers.engines.remote.dialects import Dialect
from headrace.workers.engines.remote.server import BROKEN, ODD, SALT_FIELD, Response, Server

# A row that gets one of these statuses waits for as long as its deadline allows.
_BUSY = (408, 429, 502, 503, 504)
# These statuses blame the request, so the server is at fault only if it says the same of the canary.
_INVALID = (400, 413, 422)
_CONNECTION_TRIES = 6
_SERVER_ERROR_TRIES = 4
_CANARY_SECONDS = 60
# A canary's response may be this old when it only decides how a row waits.
_BUSY_CANARY_SECONDS = 2
_UNLIKELY_WORD = "marmalade"


@dataclass
class _EndpointState:
    """What the server has shown of one endpoint."""

    salt_proof: cache_counts.SaltProof
    takes_salt: bool = True
    canary_response: Response = field(default=Response(BROKEN, {}))
    asked_at: float = -math.inf
    # The server's first answer to a canary, whose shape later answers must have.
    usual: list[Sample] | None = None
    dialect: Dialect | None = None
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)
    probing: asyncio.Lock = field(default_factory=asyncio.Lock)


class RemoteEngine(Engine):
    def __init__(self, name: str, settings: Settings) -> None:
        self._model = settings.models[name]
        self._server = Server(self._model)
        self._salts = Salts(settings)
        kinds = endpoints.BY_PATH.values()
        self._states = {kind: _EndpointState(cache_counts.SaltProof(kind, partial(self._send, kind))) for kind in kinds}
        self._tokens = 0

    def progress(self) -> Progress:
        # Another server's steps cannot be seen, so only a row's deadline ends a wait.
        return Progress(self._model.concurrency, time.monotonic_ns(), self._tokens)

    async def start(self) -> Pin:
        await self._server.open()
        return {"revision": self._model.source, "sampling_defaults": {}}

    def kinds(self) -> list[str]:
        """Only the server knows what it lacks. Transcription is left out, since servers take it as a form."""
        return [*(path for path in endpoints.BY_PATH if path != endpoints.TRANSCRIPTIONS), IMAGES]

    async def stop(self) -> None:
        await self._server.close()

    async def answer(self, endpoint: str, body: Body) -> Reply:
        kind = endpoints.BY_PATH[endpoint]
        body.pop(confidence.FIELD, None)  # No server knows this field. Only a retry brings such a row here.
        state = self._states[kind]
        if kind.has_one_shape and state.usual is None:
            await self._canary(kind, time.monotonic() - _CANARY_SECONDS)
        dialect = await self._dialect(kind) if body.get("structured_outputs") else Dialect()
        salt = self._salts.current()
        salt_media_names(body, salt)
        try:
            request = dialect.request(endpoint, stored_responses.unstamped(body, salt))
        except BadRow as error:
            return Reply.of_error(error)
        response = await self._ask_with_retries(kind, request, partial(dialect.translate_reply, body))
        if not response.ok:
            return _refusal(response)
        if endpoint == endpoints.RESPONSES:
            stored_responses.stamp_ids(response.body, salt)
        if not (state.takes_salt and await state.salt_proof.covers(response.body)):
            cache_counts.hide(endpoint, response.body)
        reply = Reply(200, msgspec.json.encode(response.body))
        if usage := kind.summarise(reply).usage:
            self._tokens += (usage.prompt_tokens or 0) + (usage.completion_tokens or 0)
        return reply

    async def _ask_with_retries(
        self, kind: Endpoint, request: Body, translate: Callable[[Body], None] | None = None
    ) -> Response:
        """An answer, or a failure that is the request's own. Raises PutOff and EngineDead."""
        state = self._states[kind]
        tries, is_salted = 0, state.takes_salt
        while True:
            response = await self._ask(kind, request, translate)
            if response.ok:
                return response
            tries += 1
            is_last = tries >= _most_tries(response)
            if is_last or response.status != BROKEN:
                await self._raise_unless_row_is_at_fault(kind, response)
            if is_salted and not state.takes_salt:
                # The server refused the salt, so the row starts again without one.
                tries, is_salted = 0, False
                continue
            if is_last:
                return response
            await asyncio.sleep(backoff(tries))

    async def _ask(
        self, kind: Endpoint, request: Body, translate: Callable[[Body], None] | None = None, with_salt: bool = True
    ) -> Response:
        salt = self._salts.current() if with_salt and self._states[kind].takes_salt else None
        response = await self._send(kind, request, salt)
        if response.ok:
            try:
                kind.check_samples(request, kind.read(response.body), self._states[kind].usual)
                if translate:
                    translate(response.body)
            except OddReply as error:
                return Response(ODD, {}, error.message)
        return response

    async def _send(self, kind: Endpoint, request: Body, salt: str | None) -> Response:
        return await self._server.ask(kind.path, request | {SALT_FIELD: salt} if salt else request)

    async def _raise_unless_row_is_at_fault(self, kind: Endpoint, failure: Response) -> None:
        # OpenAI's 429 for a row that has more tokens than a minute allows never passes.
        is_busy = failure.status in _BUSY and not failure.message.startswith("Request too large")
        oldest = _BUSY_CANARY_SECONDS if is_busy else 0
        canary = await self._canary(kind, time.monotonic() - oldest)
        if failure.status == canary.status == BROKEN:
            raise EngineDead(f"The model's server stopped answering: {failure.message}.")
        is_well = canary.ok or (canary.status in _INVALID and canary.message != failure.message)
        if not is_well:
            raise PutOff(_servers_fault(canary), max(failure.retry_after, canary.retry_after), is_general=True)
        if is_busy:
            raise PutOff(_rows_fault(failure), failure.retry_after)

    async def _canary(self, kind: Endpoint, since: float) -> Response:
        """What the server made of a plain request, sent no earlier than `since`. Rows that ask together share one."""
        state = self._states[kind]
        async with state.asking:
            if state.asked_at < since:
                asked_at = time.monotonic()
                try:
                    response = await asyncio.wait_for(self._ask_canary(kind), _CANARY_SECONDS)
                except TimeoutError:
                    response = Response(408, {})
                state.canary_response, state.asked_at = response, asked_at
                if response.ok and state.usual is None:
                    state.usual = kind.read(response.body)
        return state.canary_response

    async def _ask_canary(self, kind: Endpoint) -> Response:
        """Only a canary may show that a server refuses salts, as OpenAI does, so that no row can turn salting off."""
        state, canary = self._states[kind], kind.canary("")
        salted = await self._ask(kind, canary)
        if not (state.takes_salt and _is_refusal(salted)):
            return salted
        plain = await self._ask(kind, canary, with_salt=False)
        # Some servers refuse the canary for a reason of its own too, and still answer rows.
        if not (plain.ok or (plain.status in _INVALID and SALT_FIELD in salted.message)):
            return salted if plain.status in _INVALID else plain
        # The server may simply have recovered between the two requests.
        salted = await self._ask(kind, canary)
        if not _is_refusal(salted):
            return salted
        state.takes_salt = False
        return plain

    async def _dialect(self, kind: Endpoint) -> Dialect:
        state = self._states[kind]
        async with state.probing:
            if state.dialect is None:
                state.dialect = await self._find_dialect(kind)
        return state.dialect

    async def _find_dialect(self, kind: Endpoint) -> Dialect:
        """Probe each dialect in turn, since a proxy hides which server is behind it."""
        constraint = {"structured_outputs": {"choice": [_UNLIKELY_WORD]}}
        for dialect in dialects.TO_PROVE:
            # A model that reasons first says nothing within the canary's cap.
            for probe in (kind.canary(""), kind.asking("Hello")):
                response = await self._ask_with_retries(kind, dialect.request(kind.path, probe | constraint))
                if not response.ok:
                    break
                text = str(kind.read(response.body)[0].output or "").strip()
                if text == _UNLIKELY_WORD:
                    return dialect
                if text:
                    break
        return dialects.OTHERWISE


def _is_refusal(response: Response) -> bool:
    return not response.ok and response.status not in (BROKEN, *_BUSY)


def _most_tries(failure: Response) -> int:
    if failure.status == BROKEN:
        return _CONNECTION_TRIES
    if failure.status >= 500:
        return _SERVER_ERROR_TRIES
    # Other statuses get a second try, since the server's own fault may have passed before the canary came.
    return 1 if failure.status in (ODD, *_INVALID) else 2


def _refusal(failure: Response) -> Reply:
    if failure.status == BROKEN:
        return refusal(502, f"The model's server broke the connection on this row: {failure.message}.")
    if failure.status == ODD:
        return refusal(502, f"The model's server sent a reply that is no answer. {failure.message}")
    return refusal(max(failure.status, 400), failure.message)


def _rows_fault(failure: Response) -> Wait:
    return Wait(
        "server_busy" if failure.status == 429 else "server_failing",
        f"The model's server answers some rows with HTTP {failure.status}. Each is tried until row_timeout_seconds.",
    )


def _servers_fault(canary: Response) -> Wait:
    """A message about a key, a quota or a rate may quote the key or the account, so those are left out."""
    status = canary.status
    if canary.is_out_of_quota:
        return Wait("quota_spent", f"The quota of the model's api_key is spent (HTTP {status}).")
    if status == 429:
        return Wait("server_busy", "The model's server is limiting the rate of requests (HTTP 429).")
    if status in (401, 403):
        return Wait("server_refuses", f"The model's server refuses its api_key (HTTP {status}).")
    if status == BROKEN:
        return Wait("server_failing", f"The model's server does not answer: {canary.message}.")
    if status == ODD:
        return Wait("server_failing", f"The model's server sends replies that are no answer. {canary.message:.300}")
    if status >= 500 or status in _BUSY:
        return Wait("server_failing", f"The model's server fails on every request (HTTP {status}).")
    advice = "Check the model's base_url and source, and that it serves this kind of row."
    said = f"The model's server refuses every request (HTTP {status}): {canary.message:.300}"
    return Wait("server_refuses", f"{said} {advice}")
