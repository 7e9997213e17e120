"""One kind of row, such as a chat or an embedding. A subclass overrides the defaults that do not fit it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from importlib.resources import files
from typing import Any, NamedTuple

import msgspec

from headrace.base.errors import HeadraceError
from headrace.formats.tables.result_column import Column
from headrace.jobs.endpoints import confidence, filling, opening, thinking
from headrace.jobs.endpoints.extras import Extra
from headrace.jobs.endpoints.usage import Summary
from headrace.jobs.records import Reply

Body = dict[str, Any]

# A row may not set these fields, which would let it jump the queue, reach another host or poison the cache.
SERVER_OWNED = frozenset(
    {"cache_salt", "ec_transfer_params", "kv_transfer_params", "priority", "request_id", "vllm_xargs"}
    | {confidence.FIELD, filling.FIELD, opening.FIELD, thinking.FIELD}
)
# The fields of vLLM's request models, each with the first supported version that has it.
# The api has no vLLM to ask, so `scripts/vllm-fields` writes them down.
FIELD_VERSIONS = msgspec.json.decode(
    files("headrace.jobs.endpoints").joinpath("request_fields.json").read_bytes(), type=dict[str, dict[str, str]]
)
_UNCAPPED_TOKENS = 512
_MISREAD = (msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError, RecursionError)
# Two searches are several times as fast as `in`, or as one pattern for both.
_NAMES_A_URL = re.compile(rb'_url"').search
_NAMES_A_SOURCE = re.compile(rb'"source"').search


class Route(NamedTuple):
    """vLLM's request class for a kind, the attribute of its app's state that serves the kind, and the method."""

    request: str
    holder: str
    method: str


class Sample(msgspec.Struct, gc=False):
    output: Any
    finish_reason: str | None = None


class OddReply(HeadraceError):
    """A reply has status 200, but does not answer its request."""

    code = "engine_error"

    @property
    def as_cell(self) -> str:
        return f"{self.code}: {self.message}"


class Endpoint(ABC):
    path: str
    route: Route
    prompt_field: str
    # The field of a reply that holds the answers.
    answer_field: str
    # The fields that cap output tokens. The first that a request sets wins. A kind with none writes no tokens.
    cap_fields: tuple[str, ...] = ()
    summary: type[Summary] = Summary
    # Whether every answer must have the same shape, as a model's vectors do. Two models' answers cannot be mixed.
    has_one_shape = False
    # Whether the prompt goes through the model's chat template.
    is_chat = False
    # The `task` with which a table job asks for this kind, if it can.
    task: str | None = None
    column = Column()
    # Whether the output is one of the model's own labels.
    gives_labels = False
    # The options that a table job with this task must have, and those that it may have.
    table_needs: tuple[str, ...] = ("prompt",)
    table_takes: tuple[str, ...] = ()
    # The request fields that `params` may not set for this kind, beside those that no kind allows.
    reserved: frozenset[str] = frozenset()
    # The fields whose parts may name media.
    media_fields: tuple[str, ...] = ("messages", "input")
    # The fields that the model reads ahead of the prompt.
    lead_fields: tuple[str, ...] = ("chat_template_kwargs", "tools", "documents", "instructions")
    # The optional result columns, by name.
    extras: Mapping[str, Extra] = {}

    # Requests

    @property
    def urls(self) -> tuple[str, ...]:
        """The values that a batch line's `url` may have. The first is `path`."""
        return self.path, self.path.removeprefix("/v1")

    @cached_property
    def fields(self) -> frozenset[str]:
        return frozenset(FIELD_VERSIONS[self.path]) - SERVER_OWNED

    def has_prompt(self, body: Body) -> bool:
        return body.get(self.prompt_field) is not None

    def media_parts(self, body: Body, encoded: bytes) -> list[object]:
        """The parts of a request that may name media. `encoded` is the whole body, as msgspec writes it."""
        may_have_some = _NAMES_A_URL(encoded) or _NAMES_A_SOURCE(encoded)
        return [body.get(field) for field in self.media_fields] if may_have_some else []

    def token_cap(self, body: Body) -> Any:
        """The cap that a request sets, or None. 0 is a cap: it asks only for the prompt's echo."""
        for name in self.cap_fields:
            if body.get(name) is not None:
                return body[name]
        return None

    def apply_default_cap(self, body: Body, cap: int) -> None:
        if self.cap_fields and self.token_cap(body) is None:
            body[self.cap_fields[-1]] = cap

    def with_own_cap(self, params: Body) -> Body:
        """Rename `max_tokens` to this kind's own name for the cap."""
        if not self.cap_fields or "max_tokens" in self.cap_fields:
            return params
        return {self.cap_fields[-1] if name == "max_tokens" else name: value for name, value in params.items()}

    def overlaid(self, body: Body, changes: Body) -> Body:
        """`body` with `changes` applied. A new cap replaces the old cap, whichever field held it."""
        if self.token_cap(changes) is not None:
            body = {name: value for name, value in body.items() if name not in self.cap_fields}
        return body | changes

    def asking(self, text: str) -> Body:
        """The part of a request that holds this text."""
        prompt = [{"role": "user", "content": text}] if self.is_chat else text
        return {self.prompt_field: prompt}

    def canary(self, model: str) -> Body:
        """A request that any healthy engine answers at once."""
        body = {"model": model, **self.asking("Hello")}
        self.apply_default_cap(body, 16)
        return body

    # Planning. Rows that differ only in their prompt share the results of `lead`, `output_tokens` and
    # `has_one_answer`, so those three are given the request with a placeholder for its prompt.

    def prompt_name(self, body: Body) -> str:
        """The field that rows are sorted by. A shared prefix of this field is a shared prefix of tokens."""
        return self.prompt_field

    def lead(self, body: Body) -> bytes:
        """What the model reads ahead of the prompt, which is therefore the start of a row's sort key."""
        ahead = [body.get(name) for name in self.lead_fields]
        return msgspec.json.encode(ahead) if any(ahead) else b""

    def output_tokens(self, body: Body) -> int:
        """The most tokens that a row is likely to write."""
        if not self.cap_fields:
            return 0
        return _count(self.token_cap(body), _UNCAPPED_TOKENS, 32768) * _count(body.get("n"), 1, 1024)

    def has_one_answer(self, body: Body) -> bool:
        """Whether copies of this request may share an answer."""
        return not self.cap_fields or body.get("temperature") == 0

    # Replies

    @abstractmethod
    def samples(self, reply: Body) -> list[Sample]:
        """The answers in a reply. This may raise if the reply has an unexpected shape."""

    def decode(self, reply: bytes) -> Body:
        """The body of a reply that has status 200. Raises OddReply."""
        try:
            body: Body = msgspec.json.decode(reply)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise _unreadable(error) from None
        return body

    def read(self, reply: Body | bytes) -> list[Sample]:
        """The samples of a reply that has status 200. Raises OddReply."""
        try:
            samples = self.samples(self.decode(reply) if isinstance(reply, bytes) else reply)
        except _MISREAD as error:
            raise _unreadable(error) from None
        if not samples:
            raise OddReply(f"The reply has no {self.answer_field}.")
        return samples

    def texts_in(self, reply: bytes) -> list[str]:
        """The outputs that are text, of a reply that has status 200. A reply that cannot be read has none."""
        try:
            return [sample.output for sample in self._samples_in(reply) if isinstance(sample.output, str)]
        except _MISREAD:
            return []

    def _samples_in(self, reply: bytes) -> list[Sample]:
        return self.samples(msgspec.json.decode(reply))

    def check_samples(self, request: Body, samples: list[Sample], usual: list[Sample] | None) -> None:  # noqa: B027
        """Raise OddReply if the samples do not answer the request. `usual` are the canary's samples, if known."""

    def summarise(self, reply: Reply) -> Summary:
        try:
            return msgspec.json.decode(reply.body, type=self.summary)
        except msgspec.DecodeError:
            # Another server's reply may have any shape. It still counts as an answer.
            return Summary()

    def as_expected(self, request: bytes, reply: Reply) -> Reply:
        """The reply as the users of the endpoint's SDK expect it, where an engine's differs."""
        return reply

    def was_cut(self, request: Body, reply: Reply, context: int | None) -> bool:
        """Whether `truncate_prompt_tokens` cut the prompt. Replies do not say, so a prompt at the limit counts."""
        limit = request.get("truncate_prompt_tokens")
        if type(limit) is not int or not reply.ok:
            return False
        if limit < 0:
            if context is None:
                return False
            limit = context - bool(self.cap_fields)  # vLLM leaves room for one token of an answer.
        usage = self.summarise(reply).usage
        return bool(usage and usage.prompt_tokens and usage.prompt_tokens >= limit * self.prompts_in(request))

    def prompts_in(self, request: Body) -> int:
        given = request.get(self.prompt_field)
        return len(given) if isinstance(given, list) and given and isinstance(given[0], str | list) else 1

    def show(self, reply: Reply) -> tuple[object, object, str | None]:
        """A reply's output, finish reason and error. With several samples, the first two are lists."""
        if not reply.ok:
            return None, None, reply.error
        try:
            samples = self.read(reply.body)
        except OddReply as error:
            return None, None, error.as_cell
        if len(samples) == 1:
            return samples[0].output, samples[0].finish_reason, None
        return [sample.output for sample in samples], [sample.finish_reason for sample in samples], None

    def shown_prompt(self, body: Body) -> object:
        """What `/rows` shows of a request."""
        return body.get(self.prompt_field)

    # Tables

    def table_request(self, messages: list[Body]) -> Body:
        """The part of a request that holds a row's messages, whose roles are system, query, user or audio."""
        return self.asking(messages[0]["content"])

    def as_messages(self, body: Body) -> list[Body]:
        """A table's request, as a preview shows it."""
        return [{"role": self.prompt_field, "content": body[self.prompt_field]}]


class InputEndpoint(Endpoint):
    """A pooling endpoint, which takes either `input` or chat `messages`."""

    prompt_field = "input"
    answer_field = "data"

    def has_prompt(self, body: Body) -> bool:
        return super().has_prompt(body) or bool(body.get("messages"))

    def prompt_name(self, body: Body) -> str:
        return "input" if body.get("input") else "messages"


def _unreadable(error: Exception) -> OddReply:
    return OddReply(f"The reply cannot be read: {error}."[:500])


def _count(value: object, default: int, most: int) -> int:
    return min(value, most) if type(value) is int and value >= 0 else default
