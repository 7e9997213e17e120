"""What a chat reply may hold beside its text. A table has a column for each that is asked for, or that comes."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

_Body = dict[str, Any]


class Extra(NamedTuple):
    """`schema` is the JSON Schema of what `of` gives for a reply and one of its choices."""

    schema: _Body
    is_asked: Callable[[_Body], Any]
    of: Callable[[_Body, _Body], Any]
    # Finds it in a reply's JSON, if it may come unasked.
    sign: re.Pattern[bytes] | None = None


def _object(**properties: _Body) -> _Body:
    return {"type": "object", "properties": properties}


def _list(item: _Body) -> _Body:
    return {"type": "array", "items": item}


def _asks_for_reasoning(params: _Body) -> Any:
    switches = params.get("chat_template_kwargs") or {}
    efforts = params.get("reasoning_effort") not in (None, "none") or params.get("thinking_token_budget")
    return params.get("include_reasoning", efforts or switches.get("enable_thinking") or switches.get("thinking"))


_TEXT = {"type": "string"}
_NUMBERS = _list({"type": "integer"})
_TOKEN = {"token": _TEXT, "logprob": {"type": "number"}, "bytes": _NUMBERS}

OF_CHAT = {
    "tool_calls": Extra(
        _list(_object(id=_TEXT, type=_TEXT, function=_object(name=_TEXT, arguments=_TEXT))),
        lambda params: params.get("tools"),
        lambda _, choice: choice["message"].get("tool_calls") or None,
    ),
    "reasoning": Extra(
        _TEXT,
        _asks_for_reasoning,
        # Older servers have the second name.
        lambda _, choice: choice["message"].get("reasoning") or choice["message"].get("reasoning_content"),
        re.compile(rb'"reasoning(?:_content)?":\s*"[^"]'),
    ),
    "logprobs": Extra(
        _list(_object(**_TOKEN, top_logprobs=_list(_object(**_TOKEN)))),
        lambda params: params.get("logprobs"),
        lambda _, choice: (choice.get("logprobs") or {}).get("content"),
    ),
    "prompt_logprobs": Extra(
        {},
        lambda params: params.get("prompt_logprobs") is not None,
        lambda reply, _: reply.get("prompt_logprobs"),
    ),
    "token_ids": Extra(
        _NUMBERS,
        lambda params: params.get("return_token_ids"),
        lambda _, choice: choice.get("token_ids"),
    ),
    "prompt_token_ids": Extra(
        _NUMBERS,
        lambda params: params.get("return_token_ids"),
        lambda reply, _: reply.get("prompt_token_ids"),
    ),
    "prompt_text": Extra(
        _TEXT,
        lambda params: params.get("return_prompt_text"),
        lambda reply, _: reply.get("prompt_text"),
    ),
}
