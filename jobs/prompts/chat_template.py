"""A model's chat template, rendered as transformers would."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import NoReturn

import msgspec
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from headrace.jobs.endpoints import Body, thinking
from headrace.jobs.endpoints.opening import opening_of

# Jinja lacks transformers' `generation` tag, which only marks an answer for training, so it becomes `with`.
_GENERATION = re.compile(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})")
_PROBE = "A line to look for"
# The function that a template calls for the date.
CLOCK = "strftime_now"


class Clock(msgspec.Struct, frozen=True):
    """A stopped clock, for CLOCK. It is a Struct because vLLM serialises a template's variables for its core."""

    now: datetime

    def __call__(self, layout: str) -> str:
        return self.now.strftime(layout)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


class ChatTemplate:
    def __init__(self, source: str, variables: Mapping[str, object]) -> None:
        """Raises TemplateError if the template cannot render a plain chat."""
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
        functions = {"raise_exception": _refuse, CLOCK: Clock(datetime.now(UTC))}
        self._template = environment.from_string(_GENERATION.sub(r"\1with\2", source), {**variables, **functions})
        # A vision model's template wants each message as a list of parts, and loses the text of a plain message.
        self._wants_parts = False
        hello = {"messages": [{"role": "user", "content": _PROBE}]}
        self._wants_parts = _PROBE not in self._render(hello)
        self.sample = self._render(hello)

    def render(self, body: Body) -> str:
        """A chat that the template refuses gives its bare text. The engine will say what is wrong with it."""
        try:
            text = self._render(body)
        except (TemplateError, TypeError, ValueError):
            text = "".join(map(text_of, body["messages"]))
        opening = opening_of(body)
        return text + opening.before if opening else text

    def _render(self, body: Body) -> str:
        asked = {
            "add_generation_prompt": body.get("add_generation_prompt", True),
            "tools": body.get("tools"),
            "documents": body.get("documents"),
        }
        if thinking.FIELD in body:
            asked |= thinking.variables(body[thinking.FIELD])
        messages = [message | {"content": self._content(message)} for message in body["messages"]]
        return self._template.render(asked | (body.get("chat_template_kwargs") or {}) | {"messages": messages})

    def _content(self, message: Body) -> str | list[Body]:
        text = text_of(message)
        return [{"type": "text", "text": text}] if self._wants_parts else text


def text_of(message: Body) -> str:
    """A message's text, without its images and sounds."""
    content = message.get("content")
    if not isinstance(content, list):
        return str(content or "")
    return "\n".join(str(part["text"]) for part in content if isinstance(part, dict) and "text" in part)
