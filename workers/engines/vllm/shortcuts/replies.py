"""Writes the replies that vLLM's serving classes would, by filling in a blank one of theirs."""

import time

import msgspec

from headrace.jobs.endpoints import BY_PATH, CHAT, Body
from headrace.workers.engines.vllm import compat
from headrace.workers.engines.vllm.request_ids import new_request_id
from headrace.workers.engines.vllm.serving import Serving


class Written(msgspec.Struct, gc=False):
    """One of a row's samples."""

    text: str | None
    tokens: int
    finish_reason: str
    stop_reason: int | str | None = None
    reasoning: str | None = None
    reasoning_tokens: int = 0


class Replies:
    def __init__(self, serving: Serving, endpoint: str) -> None:
        """`endpoint` is CHAT or COMPLETIONS."""
        handler = getattr(serving.state, BY_PATH[endpoint].route.holder)
        self._is_chat = endpoint == CHAT
        self._id_prefix = "chatcmpl-" if self._is_chat else "cmpl-"
        response = compat.ChatCompletionResponse if self._is_chat else compat.CompletionResponse
        choice: Body = {"message": {"role": handler.response_role}} if self._is_chat else {"text": ""}
        usage: Body = {"prompt_tokens_details": {} if handler.enable_prompt_tokens_details else None}
        if self._is_chat and serving.chats.format.reasoning_parser:
            usage["completion_tokens_details"] = {}
        fields = {"model": serving.name, "system_fingerprint": handler.system_fingerprint, "usage": usage}
        self._blank: Body = response(**fields, choices=[{"index": 0, **choice}]).model_dump(mode="json", by_alias=True)
        (self._choice,) = self._blank["choices"]

    def new_id(self) -> str:
        return new_request_id(self._id_prefix)

    def fill(
        self, request_id: str, model: str, samples: list[Written], read: int, cached: int | None, stored: int | None
    ) -> Body:
        """Of the prompt's `read` tokens, `cached` came from the cache and `stored` went into it."""
        choices = [self._choice_of(index, sample) for index, sample in enumerate(samples)]
        written = sum(sample.tokens for sample in samples)
        usage = self._blank["usage"] | {"prompt_tokens": read, "completion_tokens": written}
        usage["total_tokens"] = read + written
        if usage["prompt_tokens_details"]:
            details = usage["prompt_tokens_details"] = usage["prompt_tokens_details"] | {"cached_tokens": cached}
            if self._is_chat:
                details["created_cache_tokens"] = stored
        if details := usage.get("completion_tokens_details"):
            thought = sum(sample.reasoning_tokens for sample in samples)
            usage["completion_tokens_details"] = details | {"reasoning_tokens": thought}
        filled = {"id": request_id, "model": model, "created": int(time.time()), "choices": choices, "usage": usage}
        return self._blank | filled

    def _choice_of(self, index: int, sample: Written) -> Body:
        ending = {"index": index, "finish_reason": sample.finish_reason, "stop_reason": sample.stop_reason}
        if self._is_chat:
            message = {**self._choice["message"], "content": sample.text, "reasoning": sample.reasoning}
            return {**self._choice, **ending, "message": message}
        return {**self._choice, **ending, "text": sample.text}
