"""Whether a model reasons before it answers. A table job says so in FIELD, and the engine switches its model."""

from typing import Any

FIELD = "headrace_think"
# The variables by which chat templates switch thinking.
SWITCHES = ("enable_thinking", "thinking", "thinking_budget", "reasoning_effort")


def switch_in(params: dict[str, Any]) -> str | None:
    """The request field that already says whether to think, in vLLM's own terms."""
    variables = params.get("chat_template_kwargs") or {}
    named = [name for name in ("reasoning_effort", "thinking_token_budget") if params.get(name) is not None]
    named += [f"chat_template_kwargs.{name}" for name in SWITCHES if name in variables]
    return next(iter(named), None)
