"""Runs a chat as its model's format needs: switches its thinking, gives it its job's date, and chooses its handler.

A reasoning parser waits for thinking to end, and some tool parsers add a grammar to every request. So a row goes to a
copy of vLLM's handler that has only the parsers that the row needs. A row that needs none is called direct.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from functools import lru_cache, partial

from starlette.datastructures import State

from headrace.jobs.endpoints import BY_PATH, CHAT, Body, filling, opening, thinking
from headrace.jobs.prompts.chat_template import CLOCK, Clock
from headrace.workers.engines.chat_format import ChatFormat
from headrace.workers.engines.vllm import compat

# A row's field for the time that its chat template takes for now, in ISO format.
TIME_FIELD = "headrace_time"

# vLLM reads these where it has no request to hand.
_THINKS: ContextVar[bool] = ContextVar("thinks", default=False)
_DATE: ContextVar[str | None] = ContextVar("date", default=None)
_ENDING: ContextVar[Sequence[int]] = ContextVar("ending", default=())


class Chats:
    def __init__(self, llm: compat.AsyncLLM, state: State, format: ChatFormat) -> None:
        self.format = format
        self._is_harmony = False
        self._with_tools = getattr(state, BY_PATH[CHAT].route.holder, None)
        if self._with_tools is None:  # The model does not generate.
            return
        self._is_harmony = state.online_renderer.use_harmony
        self._parser = compat.parser_without_tools(state)
        self._encode = lru_cache(16)(partial(llm.renderer.tokenizer.encode, add_special_tokens=False))
        self._parsed = compat.copy_chat_handler(self._with_tools, self._parser)
        self._direct = compat.copy_chat_handler(self._with_tools, None, _ENDING.get)
        # Otherwise a constraint would wait for the end of thinking that never began, and so never apply.
        compat.constrain_from_the_start(llm, unless=_THINKS.get)
        if self._is_harmony:
            compat.date_harmony_prompts(_DATE.get)

    def is_direct(self, body: Body) -> bool:
        if body.get("tools"):
            return False
        if self._parser is None or self.is_closed(body):
            return True
        # In free text, a model may think though it was told not to.
        return is_constrained(body) and not self.format.thinks(body)

    def is_closed(self, body: Body) -> bool:
        """Whether the format's closing follows the row's prompt."""
        return bool(self.format.closing) and body.get(thinking.FIELD) is False and not body.get("tools")

    def opening_tokens(self, body: Body) -> list[int]:
        """The start of the row's answer, which ends its prompt."""
        words = opening.opening_of(body)
        return self._encode(words.before) if words else []

    def _ending(self, body: Body) -> list[int]:
        closing = self._encode(self.format.closing) if self.is_closed(body) else []
        return closing + self.opening_tokens(body)

    def handler(self, body: Body) -> compat.OpenAIServingChat:
        if body.get("tools"):
            return self._with_tools
        return self._direct if self.is_direct(body) else self._parsed

    def thinks(self, body: Body) -> bool:
        """For a request to any endpoint that generates."""
        if isinstance(prompt := body.get("prompt"), str):
            return prompt.rstrip().endswith(thinking.START)
        if "prompt" in body or body.get("continue_final_message"):
            return False
        if self.format.closing and not self.is_closed(body):
            return True
        return self.format.thinks(body)

    def in_vllms_terms(self, body: Body) -> Body:
        if thinking.FIELD in body:
            body = self.format.switched(body)
        if self.format.writes_date and TIME_FIELD in body:
            clock = {CLOCK: Clock(datetime.fromisoformat(body[TIME_FIELD]))}
            variables = body.get("chat_template_kwargs") or {}
            # vLLM says what is wrong with variables that are no object.
            body = body | {"chat_template_kwargs": variables | clock if isinstance(variables, dict) else variables}
        return {name: value for name, value in body.items() if name not in (TIME_FIELD, opening.FIELD, filling.FIELD)}

    @contextmanager
    def running(self, body: Body) -> Iterator[None]:
        """vLLM must render and start the row inside this block."""
        time = body.get(TIME_FIELD) if self._is_harmony else None
        date = time and datetime.fromisoformat(time).date().isoformat()
        thinks_token, date_token = _THINKS.set(self.thinks(body)), _DATE.set(date)
        ending_token = _ENDING.set(self._ending(body))
        try:
            yield
        finally:
            _THINKS.reset(thinks_token)
            _DATE.reset(date_token)
            _ENDING.reset(ending_token)


def is_constrained(body: Body) -> bool:
    shape = body.get("response_format")
    return bool(body.get("structured_outputs") or (shape and shape != {"type": "text"}))
