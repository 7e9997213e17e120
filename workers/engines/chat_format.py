"""How a model thinks and calls tools, read from its chat template and its vocabulary."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from headrace.jobs.endpoints import Body, thinking

# The reasoning parser that Headrace adds to vLLM, and the tags that it knows: Mistral's, and everyone else's.
THINK_TAGS = "think_tags"
TAGS = [("[THINK]", "[/THINK]"), (thinking.START, thinking.END)]

# A parser suits a model whose template has all of its markers. The first that suits is taken.
_REASONING_PARSERS = {
    "gemma4": ["<|channel>"],
    "seed_oss": ["<seed:think>"],
    "minimax_m3": ["<mm:think>"],
    "cohere_command3": ["<|START_THINKING|>"],
    "granite": ["Here is my thought process"],
    "hunyuan_a13b": [thinking.END, "<answer>"],
}
_TOOL_PARSERS = {
    "mistral": ["[TOOL_CALLS]"],
    "gemma4": ["<|tool_call>"],
    "functiongemma": ["<start_function_call>"],
    "seed_oss": ["<seed:tool_call>"],
    "minimax_m2": ["<minimax:tool_call>"],
    "kimi_k2": ["<|tool_calls_section_begin|>"],
    "glm47": ["<tool_call>", "<arg_key>"],
    "qwen3_coder": ["<tool_call>", "<function="],
    "hermes": ["<tool_call>"],
    "granite": ["<|tool_call|>"],
    "deepseek_v3": ["<\uff5ctool\u2581sep\uff5c>", "```json"],
    "deepseek_v31": ["<\uff5ctool\u2581sep\uff5c>"],
    "lfm2": ["<|tool_list_start|>"],
    "olmo3": ["<function_calls>"],
    "apertus": ["<|tools_prefix|>"],
    "llama4_json": ["<|python_start|>"],
    "llama3_json": ["<|start_header_id|>ipython"],
}
# Each switch is the request fields that turn thinking on, and those that turn it off.
_SWITCHES: list[tuple[Body, Body]] = [
    ({"chat_template_kwargs": thinking.variables(True)}, {"chat_template_kwargs": thinking.variables(False)}),
    ({"chat_template_kwargs": {"thinking_budget": -1}}, {"chat_template_kwargs": {"thinking_budget": 0}}),
    ({"reasoning_effort": "high"}, {"reasoning_effort": "none"}),
]
_DEFAULT_GAP = "\n\n"


class ChatFiles(NamedTuple):
    """`render` gives a short chat's prompt under some request fields, or None if the model refuses those fields."""

    # None for a model whose chats are rendered by code.
    template: str | None
    vocabulary: Container[str]
    render: Callable[[Body], str | None]


@dataclass(frozen=True)
class ChatFormat:
    reasoning_parser: str | None = None
    tool_parser: str | None = None
    thinks_by_default: bool = False
    # The request fields that turn thinking on and off.
    on: Body = field(default_factory=dict)
    off: Body = field(default_factory=dict)
    # Where nothing turns thinking off, this text after the prompt ends it before it begins.
    closing: str = ""
    # What a model that thinks in `<think>` tags was trained to write between its thinking and its answer.
    gap: str = ""
    writes_date: bool = False

    @property
    def has_switch(self) -> bool:
        return bool(self.on)

    def thinks(self, body: Body) -> bool:
        """Whether the model will think on this request. With no switch, a model may, but nothing can make it."""
        wish = body.get(thinking.FIELD)
        if wish is False:
            return False
        if wish is None:
            wish = thinking.asked_by(body)
        return wish if self.has_switch and wish is not None else self.thinks_by_default

    def switched(self, body: Body) -> Body:
        """The request with the model's own switch in place of `thinking.FIELD`. The request's own fields win."""
        switch = self.on if body[thinking.FIELD] else self.off
        switched = switch | {name: value for name, value in body.items() if name != thinking.FIELD}
        if variables := switch.get("chat_template_kwargs"):
            switched["chat_template_kwargs"] = variables | (body.get("chat_template_kwargs") or {})
        return switched

    def thinking_in_words(self) -> str:
        if self.has_switch:
            return "on unless turned off" if self.thinks_by_default else "off unless turned on"
        if self.thinks_by_default:
            return "on, with no switch in its template"
        return "none that its template asks for"


# gpt-oss has no template in vLLM. It writes each message in a channel, and its answer in the one named `final`.
HARMONY = ChatFormat(
    reasoning_parser="openai_gptoss",
    tool_parser="openai",
    thinks_by_default=True,
    off={"reasoning_effort": "low"},
    closing="<|channel|>final<|message|>",
    writes_date=True,
)


def read(files: ChatFiles) -> ChatFormat:
    plain = files.render({})
    if plain is None:
        return ChatFormat()
    # A vocabulary may have markers that its model was never taught, so a template is the better witness.
    markers = files.vocabulary if files.template is None else files.template
    tool_parser = _suiting(_TOOL_PARSERS, markers)
    # Plain tags cost nothing where the model never writes them.
    has_tags = any(tag in markers or tag in files.vocabulary for pair in TAGS for tag in pair)
    reasoning_parser = _suiting(_REASONING_PARSERS, markers) or (THINK_TAGS if has_tags else None)
    writes_date = "strftime_now" in (files.template or "")
    found = ChatFormat(reasoning_parser, tool_parser, writes_date=writes_date)
    has_gap = reasoning_parser == THINK_TAGS and (thinking.START in markers or thinking.START in files.vocabulary)
    for on, off in _SWITCHES:
        with_it, without = files.render(on), files.render(off)
        if with_it and without and with_it != without and not _is_open(without):
            by_default = plain == with_it or _is_open(plain)
            return replace(found, thinks_by_default=by_default, on=on, off=off, gap=_gap(without) if has_gap else "")
    closing = _closing(plain)
    return replace(found, thinks_by_default=bool(closing), closing=closing, gap=_DEFAULT_GAP if has_gap else "")


def _suiting(parsers: dict[str, list[str]], found: Container[str]) -> str | None:
    return next((name for name, markers in parsers.items() if all(marker in found for marker in markers)), None)


def _is_open(prompt: str) -> bool:
    return prompt.rstrip().endswith(thinking.START)


def _gap(unthinking_prompt: str) -> str:
    _, is_closed, after = unthinking_prompt.rpartition(thinking.END)
    return after if is_closed and not after.strip("\n") else _DEFAULT_GAP


def _closing(prompt: str) -> str:
    """A template with no switch makes its model think by opening the tag, or by naming it in a system prompt."""
    if _is_open(prompt):
        return thinking.END + _DEFAULT_GAP
    if thinking.START in prompt and not prompt.rstrip().endswith(thinking.END):
        return f"{thinking.START}\n\n{thinking.END}{_DEFAULT_GAP}"
    return ""
