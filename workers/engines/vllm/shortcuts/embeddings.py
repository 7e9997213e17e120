"""The quick way to embed one text."""

import base64
from collections.abc import Sequence
from typing import Any

from headrace.jobs.endpoints import EMBEDDINGS, Body
from headrace.jobs.records import Reply
from headrace.workers.engines.protocol import Unsuitable, is_near
from headrace.workers.engines.vllm.serving import Serving
from headrace.workers.engines.vllm.shortcuts.pooling import OfOneText, Settings


class Embeddings(OfOneText):
    endpoint = EMBEDDINGS
    id_prefix = "embd"
    fields = frozenset({"model", "input", "user", "encoding_format", "dimensions", "truncate_prompt_tokens"})

    def __init__(self, serving: Serving) -> None:
        if serving.llm.model_config.pooler_config.enable_chunked_processing:
            raise Unsuitable("The model embeds long texts in chunks.")
        super().__init__(serving)

    def probes(self) -> list[Body]:
        asked = {"model": self._serving.name}
        cut = {"truncate_prompt_tokens": 6, "encoding_format": "base64"}
        return [
            {**asked, "input": " The Mill's wheel turns.\n水车在转。"},
            {**asked, "input": "Water runs down the race, and under the wheel.", **cut},
        ]

    def agrees(self, quick: Body, usual: Body) -> bool:
        return is_near(_vector(quick), _vector(usual))

    async def answer(self, body: Body) -> Reply | None:
        return await super().answer(body) if body.get("encoding_format", "float") in ("float", "base64") else None

    def _item(self, output: Any, settings: Settings) -> Body:
        numbers = output.float().numpy().astype("<f4", copy=False)
        # msgspec writes bytes in base64.
        vector = numbers.tobytes() if settings.request.encoding_format == "base64" else numbers.tolist()
        return {"object": "embedding", "embedding": vector}


def _vector(reply: Body) -> Sequence[float]:
    vector: str | list[float] = reply["data"][0]["embedding"]
    if isinstance(vector, str):
        return memoryview(base64.b64decode(vector)).cast("f")
    return vector
