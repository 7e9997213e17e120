"""The quick way to embed one text, for which the serving class costs more than a small model does."""

import base64
import math
import secrets
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec
from vllm.entrypoints.pooling.embed.protocol import UsageInfo

from headrace.jobs.endpoints import EMBEDDINGS, Body
from headrace.jobs.records import Reply
from headrace.workers.engines.protocol import Unsuitable
from headrace.workers.engines.vllm.prompts import TextPrompts
from headrace.workers.engines.vllm.serving import Serving, as_input

_FIELDS = {"model", "input", "user", "encoding_format", "dimensions", "truncate_prompt_tokens"}
# Of a vector's length. Half-precision arithmetic differs by less, and a change of one token by more.
_TOLERANCE = 0.03


class _Settings(msgspec.Struct):
    """`most_tokens` is how long a prompt may be, to be neither cut nor refused."""

    most_tokens: int
    pooling: Any
    in_base64: bool


class Embeddings:
    def __init__(self, serving: Serving) -> None:
        if serving.llm.model_config.pooler_config.enable_chunked_processing:
            raise Unsuitable("The model embeds long texts in chunks.")
        self._serving = serving
        self._prompts = TextPrompts(serving, EMBEDDINGS, "input")
        self._settings = lru_cache(16)(self._make_settings)
        self._no_usage = UsageInfo().model_dump()

    def probes(self) -> list[Body]:
        asked = {"model": self._serving.name}
        cut = {"truncate_prompt_tokens": 6, "encoding_format": "base64"}
        return [
            {**asked, "input": " The Mill's wheel turns.\n水车在转。"},
            {**asked, "input": "Water runs down the race, and under the wheel.", **cut},
        ]

    def agrees(self, quick: Body, usual: Body) -> bool:
        ours, theirs = _vector(quick), _vector(usual)
        return math.dist(ours, theirs) <= _TOLERANCE * math.hypot(*theirs)

    async def answer(self, body: Body) -> Reply | None:
        settings = _FIELDS.issuperset(body) and self._settings(msgspec.json.encode(body | {"input": "Hello"}))
        if not settings:
            return None
        prompt = await self._prompts.tokens(body | {"truncate_prompt_tokens": None})
        if prompt and len(prompt) > settings.most_tokens:
            prompt = await self._serving.prompt(EMBEDDINGS, body)
        if not prompt:
            return None
        request_id = f"embd-{secrets.token_hex(8)}"
        llm, adapter = self._serving.llm, self._serving.adapter_of(body["model"])
        outputs = llm.encode(as_input(prompt), settings.pooling, request_id, lora_request=adapter)
        (output,) = [output async for output in outputs]
        if getattr(output, "error", None):
            raise RuntimeError("The engine failed on the row.")
        return self._reply(output, settings, body["model"])

    def _reply(self, output: Any, settings: _Settings, model: str) -> Reply:
        numbers = output.outputs.data.float().numpy().astype("<f4", copy=False)
        # msgspec writes bytes in base64.
        vector = numbers.tobytes() if settings.in_base64 else numbers.tolist()
        tokens = len(output.prompt_token_ids)
        head = {"id": output.request_id, "object": "list", "created": int(time.time()), "model": model}
        data = [{"index": 0, "object": "embedding", "embedding": vector}]
        usage = self._no_usage | {"prompt_tokens": tokens, "total_tokens": tokens}
        return Reply(200, msgspec.json.encode({**head, "data": data, "usage": usage}))

    def _make_settings(self, encoded: bytes) -> _Settings | None:
        body = msgspec.json.decode(encoded)
        request = self._serving.request(EMBEDDINGS, body)
        if request.encoding_format not in ("float", "base64"):
            return None
        tokenizing = self._serving.tokenizing(EMBEDDINGS, body)
        cut = request.truncate_prompt_tokens
        most = tokenizing.max_input_tokens if cut is None or cut < 0 else min(cut, tokenizing.max_input_tokens)
        return _Settings(most, request.to_pooling_params(), request.encoding_format == "base64")


def _vector(reply: Body) -> Sequence[float]:
    vector: str | list[float] = reply["data"][0]["embedding"]
    if isinstance(vector, str):
        return memoryview(base64.b64decode(vector)).cast("f")
    return vector
