"""A model's LoRA adapters: the options that its engine needs to hold them, and loading them."""

import asyncio
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from headrace.base.errors import Misconfigured
from headrace.base.settings import ModelSettings
from headrace.workers.engines import revisions
from headrace.workers.engines.vllm.compat import LoadLoRAAdapterRequest, OpenAIServingModels, get_adapter_absolute_path

# The only values that vLLM takes for `max_lora_rank`.
_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
# Each adapter that a step may mix takes device memory, and rows come ordered by adapter.
_MOST_IN_A_STEP = 8


class _Adapter(NamedTuple):
    folder: Path
    rank: int


class Adapters:
    def __init__(self, adapters: dict[str, ModelSettings]) -> None:
        self._found: dict[str, _Adapter] = {}
        self._faults: dict[str, Exception] = {}
        for name, model in adapters.items():
            try:
                self._found[name] = _find(str(model.adapter))
            except Exception as error:
                self._faults[name] = error

    def options(self, base: ModelSettings, on_cpu: bool) -> dict[str, object]:
        """The vLLM options that override the base model's own."""
        if not self._found:
            return {}
        count = len(self._found) + len(base.adapter_names())
        slots = base.vllm_option("max_loras") or min(count, _MOST_IN_A_STEP)
        if on_cpu:
            # In 0.32, a row with no adapter gets the one in the last slot, so that slot must stay empty.
            slots = max(slots, count + 1)
        return {
            "enable_lora": True,
            "max_loras": slots,
            "max_cpu_loras": max(base.vllm_option("max_cpu_loras") or count, slots),
            "max_lora_rank": base.vllm_option("max_lora_rank") or max(found.rank for found in self._found.values()),
        }

    def settled(self) -> dict[str, Mapping[str, object]]:
        return {name: {"adapter": str(found.folder)} for name, found in self._found.items()}

    async def load(self, name: str, models: OpenAIServingModels) -> str:
        """Returns a digest of the adapter's files."""
        if name in self._faults:
            raise self._faults[name]
        folder = self._found[name].folder
        result = await models.load_lora_adapter(LoadLoRAAdapterRequest(lora_name=name, lora_path=str(folder)))
        if not isinstance(result, str):
            raise Misconfigured(f"vLLM refuses the adapter in {folder}: {result.error.message}")
        return await asyncio.to_thread(revisions.digest, folder)


def _find(source: str) -> _Adapter:
    folder = Path(get_adapter_absolute_path(source))
    config = folder / "adapter_config.json"
    if not config.is_file():
        raise Misconfigured(f"{source} is neither a folder nor a hub's model that has an adapter_config.json.")
    rank = json.loads(config.read_bytes()).get("r")
    if type(rank) is not int or rank > _RANKS[-1]:
        raise Misconfigured(f"The rank (r) in {config} is {rank}, and vLLM takes a number up to {_RANKS[-1]}.")
    return _Adapter(folder, next(size for size in _RANKS if size >= rank))
