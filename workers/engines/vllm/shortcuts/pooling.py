"""What the quick ways of models that write nothing share. Their serving classes cost more than a small model."""

import secrets
import time
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any

import msgspec
from vllm.entrypoints.pooling.embed.protocol import UsageInfo

from headrace.jobs.endpoints import BY_PATH, Body
from headrace.jobs.records import Reply
from headrace.workers.engines.vllm.serving import Serving, as_input
from headrace.workers.engines.vllm.shortcuts.prompts import TextPrompts


class Settings(msgspec.Struct):
    """All of a request but its text. `most_tokens` is how long a prompt may be, to be neither cut nor refused."""

    request: Any
    most_tokens: int
    pooling: Any


class Pooling(ABC):
    endpoint: str
    id_prefix: str
    # A row with any other goes the usual way.
    fields: frozenset[str]

    def __init__(self, serving: Serving) -> None:
        self._serving = serving
        self._blank = BY_PATH[self.endpoint].asking("Hello")
        self._known_settings = lru_cache(16)(self._make_settings)

    @abstractmethod
    async def answer(self, body: Body) -> Reply | None: ...

    def _settings(self, body: Body) -> Settings | None:
        return self._known_settings(msgspec.json.encode(body | self._blank)) if self.fields.issuperset(body) else None

    def _make_settings(self, encoded: bytes) -> Settings:
        body = msgspec.json.decode(encoded)
        request = self._serving.request(self.endpoint, body)
        most = self._serving.tokenizing(self.endpoint, body).max_input_tokens
        cut = request.truncate_prompt_tokens
        return Settings(request, most if cut is None or cut < 0 else min(cut, most), request.to_pooling_params())

    def _new_id(self) -> str:
        return f"{self.id_prefix}-{secrets.token_hex(8)}"

    async def _pooled(self, prompt: list[int], pooling: Any, request_id: str, model: str) -> Any:
        """The model's output, as a tensor."""
        adapter = self._serving.adapter_of(model)
        outputs = self._serving.llm.encode(as_input(prompt), pooling, request_id, lora_request=adapter)
        (output,) = [output async for output in outputs]
        if getattr(output, "error", None):
            raise RuntimeError("The engine failed on the row.")
        return output.outputs.data


class OfOneText(Pooling):
    def __init__(self, serving: Serving) -> None:
        super().__init__(serving)
        self._prompts = TextPrompts(serving, self.endpoint, "input")
        self._no_usage = UsageInfo().model_dump()

    @abstractmethod
    def _item(self, output: Any, settings: Settings) -> Body: ...

    async def answer(self, body: Body) -> Reply | None:
        settings = self._settings(body)
        prompt = settings and await self._prompts.tokens(body | {"truncate_prompt_tokens": None})
        if settings and prompt and len(prompt) > settings.most_tokens:
            prompt = await self._serving.prompt(self.endpoint, body)
        if not settings or not prompt:
            return None
        request_id = self._new_id()
        output = await self._pooled(prompt, settings.pooling, request_id, body["model"])
        head = {"id": request_id, "object": "list", "created": int(time.time()), "model": body["model"]}
        data = [{"index": 0, **self._item(output, settings)}]
        usage = self._no_usage | {"prompt_tokens": len(prompt), "total_tokens": len(prompt)}
        return Reply(200, msgspec.json.encode({**head, "data": data, "usage": usage}))
