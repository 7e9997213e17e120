"""Whether a model reasons before it answers. A table job says so in FIELD, and the engine switches its model."""

from typing import Any

FIELD = "headrace_think"
START = "<think>"
END = "</think>"
# The variables by which most chat templates switch thinking. A template ignores the one that it does not know.
_SWITCHES = ("enable_thinking", "thinking")


def variables(think: bool) -> dict[str, Any]:
    return dict.fromkeys(_SWITCHES, think)


def switch_in(params: dict[str, Any]) -> str | None:
    """The request field that already says whether to think, in vLLM's own terms."""
    given = params.get("chat_template_kwargs") or {}
    named = [f"chat_template_kwargs.{name}" for name in (*_SWITCHES, "thinking_budget") if name in given]
    named += [name for name in ("reasoning_effort", "thinking_token_budget") if params.get(name) is not None]
    return next(iter(named), None)


def asked_by(body: dict[str, Any]) -> bool | None:
    """Whether a request asks for thinking in the terms of vLLM, OpenAI or Anthropic. None if it does not say."""
    match body:
        case {"chat_template_kwargs": {"enable_thinking": think} | {"thinking": think}} if think is not None:
            return bool(think)
        case {"chat_template_kwargs": {"thinking_budget": int(budget)}}:
            return budget != 0
        case {"reasoning_effort": str(effort)} | {"reasoning": {"effort": str(effort)}}:
            return effort != "none"
        case {"thinking": {"type": str(kind)}}:
            return kind in ("enabled", "adaptive")
    return None


def split(text: str, is_open: bool = False, start: str = START, end: str = END) -> tuple[str | None, str | None]:
    """A reply's thinking and its answer. `is_open` says that the prompt ended with `start`.

    Thinking comes first or not at all, so an answer may quote the tags.
    """
    if not (is_open or text.lstrip().startswith(start)):
        return None, text
    thought, _, answer = text.lstrip().removeprefix(start).partition(end)
    return thought.strip() or None, answer.lstrip("\n") or None
