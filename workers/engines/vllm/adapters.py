"""A model's LoRA adapters: what its engine needs in order to hold them, and their loading."""

import asyncio
import json
from pathlib import Path
from typing import Any, NamedTuple

from vllm.entrypoints.serve.lora.protocol import LoadLoRAAdapterRequest
from vllm.lora.utils import get_adapter_absolute_path

from headrace.base.errors import Misconfigured
from headrace.base.settings import ModelSettings
from headrace.workers.engines import revisions

# The only sizes that vLLM makes room for.
_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
# Each adapter that a step may mix takes device memory, and rows come ordered by adapter.
_MOST_IN_A_STEP = 8


class _Found(NamedTuple):
    folder: Path
    rank: int


class Adapters:
    def __init__(self, adapters: dict[str, ModelSettings]) -> None:
        self._found: dict[str, _Found] = {}
        self._faults: dict[str, Exception] = {}
        for name, model in adapters.items():
            try:
                self._found[name] = _find(str(model.adapter))
            except Exception as error:
                self._faults[name] = error

    def options(self, base: ModelSettings, on_cpu: bool) -> dict[str, Any]:
        """What to lay over the base's own."""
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

    def settled(self) -> dict[str, dict[str, Any]]:
        return {name: {"adapter": str(found.folder)} for name, found in self._found.items()}

    async def load(self, name: str, served_models: Any) -> str:
        """Returns a digest of its content."""
        if name in self._faults:
            raise self._faults[name]
        folder = self._found[name].folder
        result = await served_models.load_lora_adapter(LoadLoRAAdapterRequest(lora_name=name, lora_path=str(folder)))
        if not isinstance(result, str):
            raise Misconfigured(f"vLLM refuses the adapter in {folder}: {result.error.message}")
        return await asyncio.to_thread(revisions.digest, folder)


def _find(source: str) -> _Found:
    folder = Path(get_adapter_absolute_path(source))
    described = folder / "adapter_config.json"
    if not described.is_file():
        raise Misconfigured(f"{source} is neither a folder nor a hub's model that has an adapter_config.json.")
    rank = json.loads(described.read_bytes()).get("r")
    if type(rank) is not int or rank > _RANKS[-1]:
        raise Misconfigured(f"The rank (r) in {described} is {rank}, and vLLM takes a number up to {_RANKS[-1]}.")
    return _Found(folder, next(size for size in _RANKS if size >= rank))
