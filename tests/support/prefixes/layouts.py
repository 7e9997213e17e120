"""The KV cache groups of several families of model, as vLLM's core describes them to its scheduler."""

from dataclasses import dataclass, field

import torch
import vllm
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.core import single_type_kv_cache_manager as managers

_VERSION = vllm.__version_tuple__[:2]


@dataclass
class Group:
    window: int | None = None
    # Its block size, in the engine's smallest blocks.
    scale: int = 1
    chunk: int | None = None
    is_mamba: bool = False
    spec: dict = field(default_factory=dict)

    def first_read(self, position):
        """The first token that a token at this position attends to."""
        if self.chunk:
            return position // self.chunk * self.chunk
        return max(0, position - self.window + 1) if self.window else 0


PLAIN = (Group(),)
GPT_OSS = (Group(128), Group())
GEMMA_3 = (*[Group(128)] * 5, Group())
GEMMA_4 = (Group(512, scale=2), Group(512, scale=2), Group())
MAMBA = (Group(is_mamba=True), Group(is_mamba=True), Group())
# With blocks of 16 tokens, and prompts of up to 150.
WINDOWED = {
    "mixed": (Group(), Group(40), Group(40)),
    "only windows": (Group(33),),
    "large windowed blocks": (Group(48, scale=2), Group()),
    "small windowed blocks": (Group(48), Group(48), Group(scale=4)),
    "a window within a block": (Group(5), Group(scale=2)),
    "chunks": (Group(chunk=48), Group()),
}
UNSUITABLE = {
    "compressed": (Group(spec={"tokens_per_state": 4}),),
    "convolution": (Group(), Group(2048, spec={"head_size_v": 0})),
    "padded": (Group(), Group(2048, spec={"page_size_padded": 4096})),
}


def _attention(name, group, size):
    shape = {"block_size": size, "num_kv_heads": 1, "head_size": 8, "dtype": torch.float32, **group.spec}
    kind, reach = "FullAttention", {}
    if group.window:
        kind, reach = "SlidingWindow", {"sliding_window": group.window}
    if group.chunk:
        kind, reach = "ChunkedLocalAttention", {"attention_chunk_size": group.chunk}
    if _VERSION < (0, 35):
        return kv.KVCacheGroupSpec([name], getattr(kv, f"{kind}Spec")(**shape, **reach))
    manager = getattr(managers, f"{kind}Manager")
    return kv.KVCacheGroup({name: kv.AttentionSpec(**shape)}, manager.config(**reach), size)


def _mamba(name, size, config):
    shape = {"block_size": size, "shapes": ((8,),), "dtypes": (torch.float32,)}
    if _VERSION < (0, 35):
        config.cache_config.mamba_cache_mode = "align"
        return kv.KVCacheGroupSpec([name], kv.MambaSpec(**shape, mamba_cache_mode="align"))
    return kv.KVCacheGroup(
        {name: kv.MambaSpec(**shape)}, managers.MambaManager.config(enable_prefix_caching=True), size
    )


def cache_config(engine, config):
    groups = []
    for n, group in enumerate(engine.groups):
        name, size = f"layer {n}", engine.size_of(group)
        groups.append(_mamba(name, size, config) if group.is_mamba else _attention(name, group, size))
    cache = kv.KVCacheConfig(engine.blocks, [], groups, config.cache_config.prefix_cache_retention_interval)
    if _VERSION < (0, 36):
        size = engine.blocks * engine.block_bytes
        cache.kv_cache_tensors = [kv.KVCacheTensor(size, ["layer"], layer_stride=size, block_stride=engine.block_bytes)]
    else:
        cache.pipeline_stages = (kv.KVCacheStage(engine.block_bytes, frozenset()),)
    return cache
