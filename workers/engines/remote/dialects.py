"""Says a row's `structured_outputs` in the words that its server knows.

A server that does not know a field mostly ignores it, and would answer in free text.
"""

import re
from contextlib import suppress

import msgspec

from headrace.base.errors import BadRow
from headrace.jobs.endpoints import CHAT, Body, guided
from headrace.jobs.endpoints.endpoint import OddReply

_OLD_FIELDS = {key: field for field, key in guided.SUCCESSORS.items()}
# The tokens of the JSON object that a label is wrapped in.
_WRAPPING_TOKENS = 16


class Dialect:
    """The dialect of current vLLM. Rows are written in it, so it translates nothing."""

    # Whether a label that the server writes is the start of its answer.
    has_bare_labels = True

    def request(self, path: str, body: Body) -> Body:
        """Raises BadRow."""
        return body

    def translate_reply(self, body: Body, reply: Body) -> None:
        """Make a well-formed reply say what vLLM's would have, or raise OddReply."""


class _Translated(Dialect):
    def request(self, path: str, body: Body) -> Body:
        request = guided.without_old_fields(body)
        constraints = request.pop("structured_outputs")
        if not isinstance(constraints, dict):
            raise BadRow("structured_outputs must be an object.", param="structured_outputs")
        for kind, value in constraints.items():
            if value is None or value is False:
                continue
            fields = self._fields(path, kind, value)
            if fields is None:
                message = f"The model's server cannot keep an answer to structured_outputs.{kind:.100} on {path}."
                raise BadRow(message, param=f"structured_outputs.{kind:.100}")
            if any(request.get(name) is not None for name in fields):
                raise BadRow("The request has two constraints on its answer.", param="structured_outputs")
            request |= fields
        return request

    def _fields(self, path: str, kind: str, value: object) -> Body | None:
        """The request's fields for one constraint, or None if the server has none. Every server takes these two."""
        if path == CHAT and kind == "json":
            return _schema_format({"schema": _as_schema(value)})
        if path == CHAT and kind == "json_object":
            return {"response_format": {"type": "json_object"}}
        return None


class _OldVllm(_Translated):
    def _fields(self, path: str, kind: str, value: object) -> Body | None:
        if kind in _OLD_FIELDS:
            return {_OLD_FIELDS[kind]: value}
        return super()._fields(path, kind, value)


class _Sglang(_Translated):
    def _fields(self, path: str, kind: str, value: object) -> Body | None:
        match kind:
            case "choice":
                return {"regex": f"({'|'.join(map(_literal, _as_labels(value)))})"}
            case "regex":
                return {"regex": value}
            case "grammar":
                return {"ebnf": value}
        return super()._fields(path, kind, value)


class _OpenAi(_Translated):
    """OpenAI constrains only JSON objects, so a label is asked for inside an object."""

    has_bare_labels = False

    def request(self, path: str, body: Body) -> Body:
        request = super().request(path, body)
        if body["structured_outputs"].get("choice"):
            for cap in ("max_tokens", "max_completion_tokens"):
                if type(request.get(cap)) is int:
                    request[cap] += _WRAPPING_TOKENS
        return request

    def _fields(self, path: str, kind: str, value: object) -> Body | None:
        if path == CHAT and kind == "choice":
            properties = {"answer": {"type": "string", "enum": _as_labels(value)}}
            schema = {"type": "object", "properties": properties, "required": ["answer"], "additionalProperties": False}
            return _schema_format({"schema": schema, "strict": True})
        return super()._fields(path, kind, value)

    def translate_reply(self, body: Body, reply: Body) -> None:
        labels = body["structured_outputs"].get("choice")
        for choice in reply["choices"] if labels else ():
            message = choice.get("message") or {}
            with suppress(msgspec.DecodeError, TypeError, KeyError, RecursionError):
                message["content"] = msgspec.json.decode(message["content"], type=_Wrapped).answer
            is_excused = choice.get("finish_reason") in ("length", "content_filter") or message.get("refusal")
            if message.get("content") not in labels and not is_excused:
                raise OddReply("The server did not keep to the choices.")


class _Wrapped(msgspec.Struct):
    answer: str


# A dialect in TO_PROVE is used only if a probe shows that the server obeys it.
TO_PROVE = (Dialect(), _Sglang(), _OldVllm())
OTHERWISE = _OpenAi()


def _schema_format(described: Body) -> Body:
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", **described}}}


def _as_schema(value: object) -> object:
    try:
        return msgspec.json.decode(value) if isinstance(value, str) else value
    except (msgspec.DecodeError, RecursionError):
        raise BadRow("structured_outputs.json is not a JSON Schema.", param="structured_outputs.json") from None


def _as_labels(value: object) -> list[str]:
    if not value or not isinstance(value, list) or not all(isinstance(label, str) for label in value):
        raise BadRow("structured_outputs.choice must be a list of strings.", param="structured_outputs.choice")
    return value


def _literal(label: str) -> str:
    # `re.escape` also escapes spaces and signs, which other regex engines do not allow.
    return re.sub(r"[\\.^$|?*+()\[\]{}]", r"\\\g<0>", label)
