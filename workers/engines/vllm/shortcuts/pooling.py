"""Shortcuts for pooling models, whose serving classes cost more than a small model does."""

import base64
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache

import msgspec
from torch import Tensor

from headrace.jobs.endpoints import BY_PATH, CLASSIFY, EMBEDDINGS, Body
from headrace.jobs.records import Reply
from headrace.workers.engines.protocol import Unsuitable, is_near
from headrace.workers.engines.vllm.compat import OpenAIBaseModel, PoolingParams, UsageInfo
from headrace.workers.engines.vllm.request_ids import new_request_id
from headrace.workers.engines.vllm.serving import Serving, as_input
from headrace.workers.engines.vllm.shortcuts.prompts import Prompts

_WHOLE_PROBE = {"input": " The Mill's wheel turns.\n水车在转。"}
_TRUNCATED_PROBE = {"input": "Water runs down the race, and under the wheel.", "truncate_prompt_tokens": 6}


class Settings(msgspec.Struct):
    """All of a request but its text. A prompt of up to `most_tokens` is neither truncated nor refused."""

    request: OpenAIBaseModel
    most_tokens: int
    params: PoolingParams


class Pooling:
    endpoint: str
    id_prefix: str
    # A row with any other field is left to the serving classes.
    fields: frozenset[str]

    def __init__(self, serving: Serving) -> None:
        self._serving = serving
        self._blank = BY_PATH[self.endpoint].asking("Hello")
        self._known_settings = lru_cache(16)(self._make_settings)

    def _settings(self, body: Body) -> Settings | None:
        return self._known_settings(msgspec.json.encode(body | self._blank)) if self.fields.issuperset(body) else None

    def _make_settings(self, encoded: bytes) -> Settings:
        body = msgspec.json.decode(encoded)
        request = self._serving.request(self.endpoint, body)
        most = self._serving.tokenize_params(self.endpoint, body).max_input_tokens
        cut = request.truncate_prompt_tokens
        return Settings(request, most if cut is None or cut < 0 else min(cut, most), request.to_pooling_params())

    def _new_id(self) -> str:
        return new_request_id(f"{self.id_prefix}-")

    async def _pool(self, prompt: list[int], params: PoolingParams, request_id: str, model: str) -> Tensor:
        adapter = self._serving.adapter_of(model)
        outputs = self._serving.llm.encode(as_input(prompt), params, request_id, lora_request=adapter)
        (output,) = [output async for output in outputs]
        if output.error:
            raise RuntimeError("The engine failed on the row.")
        return output.outputs.data


class _OneText(Pooling, ABC):
    def __init__(self, serving: Serving) -> None:
        super().__init__(serving)
        self._prompts = Prompts(serving, self.endpoint)
        self._no_usage = UsageInfo().model_dump()

    @abstractmethod
    def _item(self, output: Tensor, settings: Settings) -> Body: ...

    async def answer(self, body: Body) -> Reply | None:
        settings = self._settings(body)
        if not settings:
            return None
        prompt = await self._prompts.tokens(body | {"truncate_prompt_tokens": None})
        if prompt and len(prompt) > settings.most_tokens:
            prompt = await self._serving.prompt(self.endpoint, body)
        if not prompt:
            return None
        request_id = self._new_id()
        output = await self._pool(prompt, settings.params, request_id, body["model"])
        head = {"id": request_id, "object": "list", "created": int(time.time()), "model": body["model"]}
        data = [{"index": 0, **self._item(output, settings)}]
        usage = self._no_usage | {"prompt_tokens": len(prompt), "total_tokens": len(prompt)}
        return Reply(200, msgspec.json.encode({**head, "data": data, "usage": usage}))


class Embeddings(_OneText):
    endpoint = EMBEDDINGS
    id_prefix = "embd"
    fields = frozenset({"model", "input", "user", "encoding_format", "dimensions", "truncate_prompt_tokens"})

    def __init__(self, serving: Serving) -> None:
        if serving.llm.model_config.pooler_config.enable_chunked_processing:
            raise Unsuitable("The model embeds long texts in chunks.")
        super().__init__(serving)

    def probes(self) -> list[Body]:
        asked = {"model": self._serving.name}
        return [{**asked, **_WHOLE_PROBE}, {**asked, **_TRUNCATED_PROBE, "encoding_format": "base64"}]

    def agrees(self, quick: Body, usual: Body) -> bool:
        return is_near(_vector(quick), _vector(usual))

    async def answer(self, body: Body) -> Reply | None:
        return await super().answer(body) if body.get("encoding_format", "float") in ("float", "base64") else None

    def _item(self, output: Tensor, settings: Settings) -> Body:
        numbers = output.float().numpy().astype("<f4", copy=False)
        # msgspec writes bytes in base64.
        vector = numbers.tobytes() if settings.request.encoding_format == "base64" else numbers.tolist()
        return {"object": "embedding", "embedding": vector}


def _vector(reply: Body) -> Sequence[float]:
    vector: str | list[float] = reply["data"][0]["embedding"]
    return memoryview(base64.b64decode(vector)).cast("f") if isinstance(vector, str) else vector


class Classifying(_OneText):
    endpoint = CLASSIFY
    id_prefix = "classify"
    fields = frozenset({"model", "input", "user", "use_activation", "truncate_prompt_tokens"})

    def __init__(self, serving: Serving) -> None:
        super().__init__(serving)
        self._labels = getattr(serving.llm.model_config.hf_config, "id2label", {})

    def probes(self) -> list[Body]:
        # The probes ask for logits, since probabilities near 0 and 1 would hide a difference.
        asked = {"model": self._serving.name, "use_activation": False}
        return [{**asked, **_WHOLE_PROBE}, {**asked, **_TRUNCATED_PROBE}]

    def agrees(self, quick: Body, usual: Body) -> bool:
        (ours,), (theirs,) = quick["data"], usual["data"]
        is_alike = quick.keys() == usual.keys() and ours | {"probs": None} == theirs | {"probs": None}
        return is_near(ours["probs"], theirs["probs"]) and is_alike

    def _item(self, output: Tensor, settings: Settings) -> Body:
        probs = output.tolist()
        return {"label": self._labels.get(probs.index(max(probs))), "probs": probs, "num_classes": len(probs)}
