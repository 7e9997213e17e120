"""The shortcut for a table's row that has a schema, which writes the JSON's keys and punctuation for the model.

Enums and booleans are chosen in one session, with no grammar. Any other values are a request with a grammar of their
own, which finds the answer so far in the cache.
"""

from contextlib import suppress
from functools import lru_cache

import msgspec

from headrace.jobs.endpoints import BY_PATH, CHAT, Body, confidence, filling, thinking
from headrace.jobs.records import Reply
from headrace.workers.engines.protocol import Unsuitable
from headrace.workers.engines.vllm import compat
from headrace.workers.engines.vllm.limits import end_tokens
from headrace.workers.engines.vllm.property_scoring import add_confidences
from headrace.workers.engines.vllm.serving import Serving, as_input
from headrace.workers.engines.vllm.shortcuts import detokenizing
from headrace.workers.engines.vllm.shortcuts.forms import Closed, Free, Unusual, Walk, form_of
from headrace.workers.engines.vllm.shortcuts.labels import STEPWISE_FIELDS, Labels, prompt_usage
from headrace.workers.engines.vllm.shortcuts.prompts import backend_of
from headrace.workers.engines.vllm.shortcuts.replies import Written
from headrace.workers.engines.vllm.shortcuts.sessions import NextTurn, Sampler, token_of

_FIELDS = {*STEPWISE_FIELDS, "response_format", filling.FIELD}
# Between a row's requests, its prompt may leave the cache. Past this length that risks more than the keys can save.
_MOST_TOKENS_WITH_GRAMMAR = 1024
# Each of a row's requests may compute the last cache block again, and a hybrid model's blocks are very large.
_LARGEST_BLOCK = 128
_CITIES = ["Berlin", "Paris", "Madrid"]
_CLOSED_PROBE: Body = {"city": {"enum": _CITIES}, "is_capital": {"type": "boolean"}}
# The free value is no string, since xgrammar lets a model write a raw control character in one that has a length.
_MOST_BRIDGES = 999
_FREE_PROBE: Body = {
    "bridges": {"type": "integer", "minimum": 0, "maximum": _MOST_BRIDGES},
    "sure": {"type": "boolean"},
}


class Extraction:
    def __init__(self, serving: Serving, labels: Labels | None = None) -> None:
        if labels is None:
            raise Unsuitable("It takes its sessions from the labels shortcut, which is not on.")
        self._serving = serving
        self._labels = labels
        self._has_grammars = False
        with suppress(Unsuitable):
            self._backend = backend_of(serving.llm)
            self._has_grammars = _has_grammars_for_values(serving)
        self._form_of = lru_cache(16)(self._form)

    def probes(self) -> list[Body]:
        properties = _CLOSED_PROBE | (_FREE_PROBE if self._has_grammars else {})
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        shape = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        asked = {"model": self._serving.name, "temperature": 0, "max_tokens": 128, thinking.FIELD: False}
        question = BY_PATH[CHAT].asking("Name the capital of France, in JSON.")
        return [asked | question | {"response_format": shape, filling.FIELD: True}]

    def agrees(self, quick: Body, usual: Body) -> bool:
        """The model sees other whitespace, and so may choose other values. They must fit the schema."""
        (sample,) = BY_PATH[CHAT].samples(quick)
        found = msgspec.json.decode(sample.output)
        is_free_valid = not self._has_grammars or (
            0 <= found["bridges"] <= _MOST_BRIDGES and type(found["sure"]) is bool
        )
        return found["city"] in _CITIES and type(found["is_capital"]) is bool and is_free_valid

    def _form(self, shape: bytes) -> list[Closed | Free] | None:
        match msgspec.json.decode(shape):
            case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
                try:
                    return form_of(schema, self._serving.labels.encode, self._serving.limits.allowed_tokens)
                except Unusual:
                    return None
        return None

    async def answer(self, body: Body) -> Reply | None:
        serving, labels = self._serving, self._labels
        if not (body.get(filling.FIELD) and _FIELDS.issuperset(body)):
            return None
        form = self._form_of(msgspec.json.encode(body.get("response_format")))
        if not form or not serving.chats.is_direct(body) or serving.chats.thinks(body):
            return None
        plain = {name: value for name, value in body.items() if name not in ("response_format", confidence.FIELD)}
        settings = labels.sampling.settings(plain)
        prompt = settings and await labels.prompt(plain)
        if not settings or not prompt or len(prompt) >= serving.context:
            return None
        # This is decided up front, since a sampled row that gave up midway and began again would be biased.
        room = labels.sampling.cap(settings, prompt) - sum(part.most_tokens for part in form)
        may_use_grammars = self._has_grammars and len(prompt) <= _MOST_TOKENS_WITH_GRAMMAR
        if room < len(form) or (len(form) > 1 and not may_use_grammars):
            return None
        row = _Row(plain, settings, prompt, labels.replies.new_id(), room)
        for part in form:
            await (self._choose(row, part) if isinstance(part, Closed) else self._write(row, part))
            if row.finish_reason != "stop":
                break
        else:
            _check_is_json(row.text)
        return await self._reply(row, body.get(confidence.FIELD))

    async def _choose(self, row: "_Row", closed: Closed) -> None:
        walk, labels = Walk(closed), self._labels
        sampler = Sampler(self._serving, labels.sampling.params(row.settings, 1), row.request_id, row.body["model"])

        def after(output: compat.RequestOutput) -> NextTurn | None:
            row.first_output = row.first_output or output
            walk.choose(token := token_of(output))
            return NextTurn([token, *walk.forced], walk.options) if walk.options else None

        first = NextTurn([*row.prompt, *row.tokens, *walk.forced], walk.options)
        if walk.options and walk.is_last_turn:
            after(await sampler.take_only_turn(first))
        elif walk.options:
            async with labels.sessions.reserve(len(row.prompt) + len(row.tokens) + closed.most_tokens):
                await sampler.take_turns(first, after)
        row.text += walk.text
        row.tokens += walk.tokens

    async def _write(self, row: "_Row", free: Free) -> None:
        sampling = self._labels.sampling
        settings = sampling.settings(row.body | {"structured_outputs": {"structural_tag": free.structural_tag}})
        if settings is None:
            raise RuntimeError("The grammar is too long to be shared.")
        so_far = [*row.prompt, *row.tokens, *free.tokens]
        params = sampling.params(settings, row.room + 1).clone()
        outputs = self._serving.generate(as_input(so_far), params, row.request_id, row.body["model"])
        (output,) = [output async for output in outputs]
        (sample,) = output.outputs
        if sample.finish_reason not in ("stop", "length", "repetition"):
            raise RuntimeError(f"The request ended with {sample.finish_reason}.")
        written = sample.token_ids[:-1] if sample.finish_reason == "stop" else sample.token_ids
        row.first_output = row.first_output or output
        row.text += free.text + detokenizing.decode(self._backend, so_far, written)
        row.tokens += [*free.tokens, *written]
        row.room -= len(written)
        row.finish_reason = sample.finish_reason

    async def _reply(self, row: "_Row", scored: list[confidence.Closed] | None) -> Reply:
        serving, sample = self._serving, Written(row.text, len(row.tokens), row.finish_reason)
        usage = prompt_usage(len(row.prompt), row.first_output)
        reply = self._labels.replies.fill(row.request_id, row.body["model"], [sample], *usage)
        if scored:
            forks = serving.forks(row.body, as_input(row.prompt))
            await add_confidences(
                reply["choices"][0], scored, serving.labels.encode, end_tokens(serving.llm), forks.ask
            )
            forks.count_in(reply["usage"])
        return Reply(200, msgspec.json.encode(reply))


class _Row(msgspec.Struct):
    """`body` has no constraint. `room` is how many more tokens its free values may have."""

    body: Body
    settings: bytes
    prompt: list[int]
    request_id: str
    room: int
    text: str = ""
    tokens: list[int] = []
    finish_reason: str = "stop"
    first_output: compat.RequestOutput | None = None


def _has_grammars_for_values(serving: Serving) -> bool:
    """Only xgrammar takes a sequence of schemas and fixed text."""
    config = serving.llm.vllm_config
    is_xgrammar = config.structured_outputs_config.backend in ("auto", "xgrammar")
    return bool(
        is_xgrammar and config.cache_config.enable_prefix_caching and config.cache_config.block_size <= _LARGEST_BLOCK
    )


def _check_is_json(text: str) -> None:
    try:
        msgspec.json.decode(text)
    except msgspec.DecodeError:
        raise RuntimeError("The answer is not JSON.") from None
