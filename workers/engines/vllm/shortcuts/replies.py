"""Writes the replies that vLLM's serving classes would, by filling in a blank one of theirs."""

import time
from abc import ABC, abstractmethod
from pkgutil import resolve_name

import msgspec

from headrace.jobs.endpoints import BY_PATH, CHAT, COMPLETIONS, Body
from headrace.jobs.records import Reply
from headrace.workers.engines.vllm.serving import Serving


class Written(msgspec.Struct, gc=False):
    """One of a row's samples."""

    text: str
    tokens: int
    finish_reason: str
    stop_reason: int | str | None = None


class Replies(ABC):
    endpoint: str
    id_prefix: str

    def __init__(self, serving: Serving, response_class: str, choice: Body) -> None:
        route = BY_PATH[self.endpoint].route
        self._handler = getattr(serving.state, route.holder)
        response = resolve_name(f"{route.request.partition(':')[0]}:{response_class}")
        usage: Body = {"prompt_tokens_details": {} if self._handler.enable_prompt_tokens_details else None}
        fields = {"model": serving.name, "system_fingerprint": self._handler.system_fingerprint, "usage": usage}
        self._blank: Body = response(**fields, choices=[{"index": 0, **choice}]).model_dump(mode="json", by_alias=True)
        (self._choice,) = self._blank["choices"]

    def write(
        self, request_id: str, model: str, samples: list[Written], read: int, cached: int | None, stored: int | None
    ) -> Reply:
        """Of the prompt's `read` tokens, `cached` came from the cache and `stored` went into it."""
        choices = [
            {
                **self._choice,
                **self._text(sample.text),
                "index": index,
                "finish_reason": sample.finish_reason,
                "stop_reason": sample.stop_reason,
            }
            for index, sample in enumerate(samples)
        ]
        written = sum(sample.tokens for sample in samples)
        usage = self._blank["usage"] | {"prompt_tokens": read, "completion_tokens": written}
        usage["total_tokens"] = read + written
        if details := usage["prompt_tokens_details"]:
            usage["prompt_tokens_details"] = details | self._cache_use(cached, stored)
        filled = {"id": request_id, "model": model, "created": int(time.time()), "choices": choices, "usage": usage}
        return Reply(200, msgspec.json.encode(self._blank | filled))

    @abstractmethod
    def _text(self, text: str) -> Body: ...

    @abstractmethod
    def _cache_use(self, cached: int | None, stored: int | None) -> Body: ...


class ChatReplies(Replies):
    endpoint = CHAT
    id_prefix = "chatcmpl-"

    def __init__(self, serving: Serving) -> None:
        role = serving.state.openai_serving_chat.response_role
        super().__init__(serving, "ChatCompletionResponse", {"message": {"role": role}})

    def _text(self, text: str) -> Body:
        return {"message": {**self._choice["message"], "content": text}}

    def _cache_use(self, cached: int | None, stored: int | None) -> Body:
        return {"cached_tokens": cached, "created_cache_tokens": stored}


class CompletionReplies(Replies):
    endpoint = COMPLETIONS
    id_prefix = "cmpl-"

    def __init__(self, serving: Serving) -> None:
        super().__init__(serving, "CompletionResponse", {"text": ""})

    def _text(self, text: str) -> Body:
        return {"text": text}

    def _cache_use(self, cached: int | None, stored: int | None) -> Body:
        return {"cached_tokens": cached}
