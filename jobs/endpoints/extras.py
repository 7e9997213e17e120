"""What a chat reply may hold beside its text. A result has a column for each extra that is asked for, or that comes."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

_Body = dict[str, Any]


class Extra(NamedTuple):
    """`of` takes a reply and one of its choices, and returns a value that fits the JSON Schema `schema`."""

    schema: _Body
    of: Callable[[_Body, _Body], object]
    # Whether a job's `params` ask for the extra.
    is_asked: Callable[[_Body], object] = lambda params: True
    # A pattern that finds the extra in a reply's JSON, if it may come unasked.
    sign: re.Pattern[bytes] | None = None


def _object(**properties: _Body) -> _Body:
    return {"type": "object", "properties": properties}


def _list(item: _Body) -> _Body:
    return {"type": "array", "items": item}


def _of_reply(field: str) -> Callable[[_Body, _Body], object]:
    return lambda reply, _: reply.get(field)


def _asked_by(param: str) -> Callable[[_Body], object]:
    return lambda params: params.get(param)


def _asks_for_reasoning(params: _Body) -> object:
    switches = params.get("chat_template_kwargs") or {}
    efforts = params.get("reasoning_effort") not in (None, "none") or params.get("thinking_token_budget")
    return params.get("include_reasoning", efforts or switches.get("enable_thinking") or switches.get("thinking"))


_TEXT = {"type": "string"}
_NUMBERS = _list({"type": "integer"})
_TOKEN = {"token": _TEXT, "logprob": {"type": "number"}, "bytes": _NUMBERS}

OF_CHAT = {
    "tool_calls": Extra(
        _list(_object(id=_TEXT, type=_TEXT, function=_object(name=_TEXT, arguments=_TEXT))),
        lambda _, choice: choice["message"].get("tool_calls") or None,
        _asked_by("tools"),
    ),
    "reasoning": Extra(
        _TEXT,
        # Older servers call the field `reasoning_content`.
        lambda _, choice: choice["message"].get("reasoning") or choice["message"].get("reasoning_content"),
        _asks_for_reasoning,
        re.compile(rb'"reasoning(?:_content)?":\s*"[^"]'),
    ),
    "logprobs": Extra(
        _list(_object(**_TOKEN, top_logprobs=_list(_object(**_TOKEN)))),
        lambda _, choice: (choice.get("logprobs") or {}).get("content"),
        _asked_by("logprobs"),
    ),
    "prompt_logprobs": Extra(
        {}, _of_reply("prompt_logprobs"), lambda params: params.get("prompt_logprobs") is not None
    ),
    "token_ids": Extra(_NUMBERS, lambda _, choice: choice.get("token_ids"), _asked_by("return_token_ids")),
    "prompt_token_ids": Extra(_NUMBERS, _of_reply("prompt_token_ids"), _asked_by("return_token_ids")),
    "prompt_text": Extra(_TEXT, _of_reply("prompt_text"), _asked_by("return_prompt_text")),
}
