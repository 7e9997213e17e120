"""Puts the sharing scheduler into an engine's configuration, if it suits the model and this vLLM."""

import inspect
import pkgutil
from typing import Any

import vllm
from vllm.platforms import current_platform

from headrace.workers.engines.protocol import Unsuitable, rule_out

_SCHEDULERS = "headrace.workers.engines.vllm.shortcuts.prefixes.scheduler"
# Their runners make the block copies that a scheduler asks for.
_WORKERS = {"vllm.v1.worker.gpu_worker.Worker", "vllm.v1.worker.cpu_worker.CPUWorker"}
# These have no scales, or one for a whole layer.
_CACHE_TYPES = {"auto", "float16", "bfloat16", "fp8", "fp8_e4m3", "fp8_e5m2"}

# What is overridden, called or relied on under vllm.v1.core, and the parameters that each begins with.
_HOOKS = {
    "sched.scheduler:Scheduler.schedule": [],
    "sched.scheduler:Scheduler._handle_blocked_waiting_request": ["request"],
    "sched.scheduler:Scheduler._get_local_prefix_cache_hit": ["request"],
    "kv_cache_manager:KVCacheManager.create_kv_cache_blocks": ["blocks"],
    "kv_cache_manager:KVCacheManager.take_kv_cache_block_copies": [],
    "single_type_kv_cache_manager:FullAttentionManager._has_partial_local_hit": [],
    "block_pool:BlockPool.get_cached_block": ["block_hash", "kv_cache_group_ids"],
    "block_pool:BlockPool.touch": ["blocks"],
    "block_pool:BlockPool.unpin_blocks": ["blocks", "on_reuse"],
    "kv_cache_utils:KVCacheBlock.set_block_hash": ["block_hash", "num_tokens"],
}


def install(config: Any) -> None:
    """Takes a VllmConfig before its core starts. If this raises Unsuitable, it has changed nothing."""
    try:
        _check_suits(config)
        _check_hooks()
        name = "AsyncSharingScheduler" if config.scheduler_config.async_scheduling else "SharingScheduler"
        pkgutil.resolve_name(f"{_SCHEDULERS}:{name}")
    except (AttributeError, ImportError, TypeError) as error:
        raise Unsuitable(f"This vLLM has moved something that it needs: {error}") from error
    config.scheduler_config.scheduler_cls = f"{_SCHEDULERS}.{name}"


def _check_suits(config: Any) -> None:
    model, cache, parallel = config.model_config, config.cache_config, config.parallel_config
    context_ranks = parallel.decode_context_parallel_size * parallel.prefill_context_parallel_size
    reasons = {
        "The model does not generate text.": model.runner_type != "generate",
        "The model is not a plain decoder.": model.is_encoder_decoder or model.is_diffusion,
        "The model's cache is not plain attention's.": model.is_hybrid or model.is_attention_free or model.use_mla,
        "The model attends in windows or chunks.": model.get_sliding_window() or model.attention_chunk_size,
        "Prefix caching is off.": not cache.enable_prefix_caching,
        f"A cache of {cache.cache_dtype} may have scales that a copy misses.": cache.cache_dtype not in _CACHE_TYPES,
        "The engine has a KV connector.": config.kv_transfer_config,
        "The engine keeps other outputs beside its cache.": config.aux_output_config.enabled,
        "The engine decodes speculatively.": config.speculative_config,
        "The engine is pipeline-parallel or context-parallel.": parallel.pipeline_parallel_size * context_ranks > 1,
        "The engine's worker is not known to copy cache blocks.": parallel.worker_cls not in _WORKERS,
        "Without pinned memory, as on WSL2, this vLLM copies cache blocks out of bounds.": _copies_out_of_bounds(),
        "The engine already has a scheduler_cls.": config.scheduler_config.scheduler_cls,
    }
    rule_out(reasons)


def _copies_out_of_bounds() -> bool:
    """From 0.35, a kernel makes a step's copies from a table of addresses, which it reads row by row.

    For two or more copies, the table is laid out column by column, and only its way through pinned memory mends that.
    No probe may try it, since the kernel would write anywhere.
    """
    has_kernel = vllm.__version_tuple__[:2] >= (0, 35) and current_platform.device_type == "cuda"
    return has_kernel and not current_platform.is_pin_memory_available()


def _check_hooks() -> None:
    for name, expected in _HOOKS.items():
        _, *parameters = inspect.signature(pkgutil.resolve_name(f"vllm.v1.core.{name}")).parameters
        if parameters[: len(expected)] != expected:
            raise TypeError(f"{name} takes {parameters}")
