"""The quick way to classify one text."""

from typing import Any

from headrace.jobs.endpoints import CLASSIFY, Body
from headrace.workers.engines.protocol import is_near
from headrace.workers.engines.vllm.serving import Serving
from headrace.workers.engines.vllm.shortcuts.pooling import OfOneText, Settings


class Classifying(OfOneText):
    endpoint = CLASSIFY
    id_prefix = "classify"
    fields = frozenset({"model", "input", "user", "use_activation", "truncate_prompt_tokens"})

    def __init__(self, serving: Serving) -> None:
        super().__init__(serving)
        self._labels = getattr(serving.llm.model_config.hf_config, "id2label", {})

    def probes(self) -> list[Body]:
        # Probabilities near 0 and 1 would hide a difference.
        asked = {"model": self._serving.name, "use_activation": False}
        return [
            {**asked, "input": " The Mill's wheel turns.\n水车在转。"},
            {**asked, "input": "Water runs down the race, and under the wheel.", "truncate_prompt_tokens": 6},
        ]

    def agrees(self, quick: Body, usual: Body) -> bool:
        (ours,), (theirs,) = quick["data"], usual["data"]
        is_alike = quick.keys() == usual.keys() and ours | {"probs": None} == theirs | {"probs": None}
        return is_near(ours["probs"], theirs["probs"]) and is_alike

    def _item(self, output: Any, settings: Settings) -> Body:
        probs = output.tolist()
        return {"label": self._labels.get(probs.index(max(probs))), "probs": probs, "num_classes": len(probs)}
