"""The `openai` engine: any OpenAI-compatible server that the operator names.

A status does not say whose fault it is: a 403 may be for the key, or for one row's words. So a plain request, the
canary, follows each failure. If the canary fails too, the fault is the server's, and the row is deferred.
"""

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial

import msgspec

from headrace.base.errors import BadRow, EngineDead
from headrace.base.settings import Settings
from headrace.jobs import endpoints
from headrace.jobs.endpoints import Body, Endpoint, confidence, filling, opening, thinking
from headrace.jobs.endpoints.endpoint import OddReply, Sample
from headrace.jobs.endpoints.kinds import IMAGES
from headrace.jobs.records import Reply
from headrace.jobs.waits import Wait, WaitCode
from headrace.workers.engines import openings
from headrace.workers.engines.owners import Salts, salt_media_names, stamp_ids, unstamped
from headrace.workers.engines.protocol import Engine, JobTerms, Pin, Progress, PutOff, backoff, refusal
from headrace.workers.engines.remote import cache_counts, dialects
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


class RemoteEngine(Engine):
    def __init__(self, name: str, settings: Settings) -> None:
        self._model = settings.models[name]
        self._server = Server(self._model)
        salts = Salts(settings)
        self._clients = {path: _EndpointClient(kind, self._server, salts) for path, kind in endpoints.BY_PATH.items()}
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

    def apply_terms(self, endpoint: str, body: Body, job: JobTerms) -> None:
        """A row keeps Headrace's own fields until the server has shown what it takes."""

    async def answer(self, endpoint: str, body: Body) -> Reply:
        reply = await self._clients[endpoint].answer(body)
        if reply.ok and (usage := endpoints.BY_PATH[endpoint].summarise(reply).usage):
            self._tokens += (usage.prompt_tokens or 0) + (usage.completion_tokens or 0)
        return reply


class _EndpointClient:
    """Asks one of the server's endpoints, and remembers what the server has shown of that endpoint."""

    def __init__(self, kind: Endpoint, server: Server, salts: Salts) -> None:
        self._kind = kind
        self._server = server
        self._salts = salts
        self._salt_proof = cache_counts.SaltProof(kind, self._send)
        self._takes_salt = True
        self._canary_response = Response(BROKEN, {})
        self._asked_at = -math.inf
        # The server's first answer to a canary, whose shape later answers must have.
        self._usual: list[Sample] | None = None
        self._dialect: Dialect | None = None
        self._takes_switch: bool | None = None
        self._asking = asyncio.Lock()
        self._probing = asyncio.Lock()

    async def answer(self, body: Body) -> Reply:
        body.pop(confidence.FIELD, None)  # No server knows this field. Only a retry brings such a row here.
        if self._kind.has_one_shape and self._usual is None:
            await self._canary(time.monotonic() - _CANARY_SECONDS)
        think = body.pop(thinking.FIELD, None)
        if think is not None and await self._switches_thinking():
            body["chat_template_kwargs"] = thinking.variables(think) | (body.get("chat_template_kwargs") or {})
        dialect = Dialect()
        if body.get("structured_outputs"):
            async with self._probing:
                self._dialect = self._dialect or await self._find_dialect()
            dialect = self._dialect
        # Servers differ in whether they go on from a started answer, but any constraint can write the opening.
        words = opening.opening_of(body) if dialect.has_bare_labels else None
        body.pop(opening.FIELD, None)
        body.pop(filling.FIELD, None)
        if words:
            body = openings.wrapped(body, words)
        salt = self._salts.current()
        salt_media_names(body, salt)
        try:
            request = dialect.request(self._kind.path, unstamped(body, salt))
        except BadRow as error:
            return Reply.of_error(error)
        response = await self._ask_with_retries(request, partial(self._translate_reply, dialect, body))
        if not response.ok:
            return _refusal(response)
        if words:
            openings.unwrap(response.body, words)
        if self._kind.path == endpoints.RESPONSES:
            stamp_ids(response.body, salt)
        if not (self._takes_salt and await self._salt_proof.covers(response.body)):
            cache_counts.hide(self._kind.path, response.body)
        return Reply(200, msgspec.json.encode(response.body))

    def _translate_reply(self, dialect: Dialect, body: Body, reply: Body) -> None:
        if self._kind.path == endpoints.CHAT:
            _set_thinking_apart(reply)
        dialect.translate_reply(body, reply)

    async def _ask_with_retries(self, request: Body, translate: Callable[[Body], None] | None = None) -> Response:
        """An answer, or a failure that is the request's own. Raises PutOff and EngineDead."""
        tries, is_salted = 0, self._takes_salt
        while True:
            response = await self._ask(request, self._takes_salt, translate)
            if response.ok:
                return response
            tries += 1
            is_last = tries >= _most_tries(response)
            if is_last or response.status != BROKEN:
                await self._raise_unless_row_is_at_fault(response)
            if is_salted and not self._takes_salt:
                # The server refused the salt, so the row starts again without one.
                tries, is_salted = 0, False
                continue
            if is_last:
                return response
            await asyncio.sleep(backoff(tries))

    async def _ask(self, request: Body, is_salted: bool, translate: Callable[[Body], None] | None = None) -> Response:
        response = await self._send(request, self._salts.current() if is_salted else None)
        if response.ok:
            try:
                self._kind.check_samples(request, self._kind.read(response.body), self._usual)
                if translate:
                    translate(response.body)
            except OddReply as error:
                return Response(ODD, {}, error.message)
        return response

    async def _send(self, request: Body, salt: str | None) -> Response:
        return await self._server.ask(self._kind.path, request | {SALT_FIELD: salt} if salt else request)

    async def _raise_unless_row_is_at_fault(self, failure: Response) -> None:
        # OpenAI's 429 for a row that has more tokens than a minute allows never passes.
        is_busy = failure.status in _BUSY and not failure.message.startswith("Request too large")
        oldest = _BUSY_CANARY_SECONDS if is_busy else 0
        canary = await self._canary(time.monotonic() - oldest)
        if failure.status == canary.status == BROKEN:
            raise EngineDead(f"The model's server stopped answering: {failure.message}.")
        is_well = canary.ok or (canary.status in _INVALID and canary.message != failure.message)
        if not is_well:
            raise PutOff(_servers_fault(canary), max(failure.retry_after, canary.retry_after), is_general=True)
        if is_busy:
            said = f"The model's server answers some rows with HTTP {failure.status}."
            code: WaitCode = "server_busy" if failure.status == 429 else "server_failing"
            raise PutOff(Wait(code, f"{said} Each is tried until row_timeout_seconds."), failure.retry_after)

    async def _canary(self, since: float) -> Response:
        """What the server made of a plain request, sent no earlier than `since`. Rows that ask together share one."""
        async with self._asking:
            if self._asked_at < since:
                asked_at = time.monotonic()
                try:
                    response = await asyncio.wait_for(self._ask_canary(), _CANARY_SECONDS)
                except TimeoutError:
                    response = Response(408, {})
                self._canary_response, self._asked_at = response, asked_at
                if response.ok and self._usual is None:
                    self._usual = self._kind.read(response.body)
        return self._canary_response

    async def _ask_canary(self) -> Response:
        """Only a canary may show that a server refuses salts, as OpenAI does, so that no row can turn salting off."""
        canary = self._kind.canary("")
        salted = await self._ask(canary, self._takes_salt)
        if not (self._takes_salt and _is_refusal(salted)):
            return salted
        plain = await self._ask(canary, is_salted=False)
        # Some servers refuse the canary for a reason of its own too, and still answer rows.
        if not (plain.ok or (plain.status in _INVALID and SALT_FIELD in salted.message)):
            return salted if plain.status in _INVALID else plain
        # The server may simply have recovered between the two requests.
        salted = await self._ask(canary, self._takes_salt)
        if not _is_refusal(salted):
            return salted
        self._takes_salt = False
        return plain

    async def _switches_thinking(self) -> bool:
        """OpenAI refuses the switch, and some of vLLM's parsers take an answer with no thinking for all thinking."""
        async with self._probing:
            if self._takes_switch is None:
                probe = self._kind.canary("") | {"chat_template_kwargs": thinking.variables(False)}
                response = await self._ask_with_retries(probe)
                self._takes_switch = response.ok and bool(self._kind.read(response.body)[0].output)
        return self._takes_switch

    async def _find_dialect(self) -> Dialect:
        """Probe each dialect in turn, since a proxy hides which server is behind it."""
        constraint = {"structured_outputs": {"choice": [_UNLIKELY_WORD]}}
        for dialect in dialects.TO_PROVE:
            # A model that reasons first says nothing within the canary's cap.
            for probe in (self._kind.canary(""), self._kind.asking("Hello")):
                response = await self._ask_with_retries(dialect.request(self._kind.path, probe | constraint))
                if not response.ok:
                    break
                text = str(self._kind.read(response.body)[0].output or "").strip()
                if text == _UNLIKELY_WORD:
                    return dialect
                if text:
                    break
        return dialects.OTHERWISE


def _set_thinking_apart(reply: Body) -> None:
    """A server that has no reasoning parser leaves the thinking in the answer."""
    for choice in reply["choices"]:
        message = choice.get("message") or {}
        if isinstance(message.get("content"), str):
            thought, message["content"] = thinking.split(message["content"])
            if thought:
                message["reasoning"] = thought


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
