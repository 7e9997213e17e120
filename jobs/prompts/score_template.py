"""The template through which some rerankers read a query and a document."""

from collections.abc import Mapping

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from headrace.jobs.endpoints import Body


class ScoreTemplate:
    def __init__(self, source: str, variables: Mapping[str, object]) -> None:
        """Raises TemplateError."""
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        self._template = environment.from_string(source, dict(variables))

    def render(self, messages: list[Body], body: Body) -> str:
        """A pair that the template refuses gives its bare text. The engine will say what is wrong with it."""
        instruction = {} if body.get("instruction") is None else {"instruction": body["instruction"]}
        try:
            return self._template.render(instruction | (body.get("chat_template_kwargs") or {}), messages=messages)
        except (TemplateError, TypeError, ValueError):
            return "".join(message["content"] for message in messages)
