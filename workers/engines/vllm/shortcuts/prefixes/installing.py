"""Puts the sharing scheduler into an engine's configuration, if it suits the model and this vLLM."""

import pkgutil

from headrace.workers.engines.protocol import Unsuitable, rule_out
from headrace.workers.engines.vllm import compat

_SCHEDULERS = f"{__package__}.scheduler"
# These cache types have no scales, or one for a whole layer.
_CACHE_TYPES = {"auto", "float16", "bfloat16", "fp8", "fp8_e4m3", "fp8_e5m2"}


def install(config: compat.VllmConfig) -> None:
    """Call this before the core starts. If this raises Unsuitable, it has changed nothing."""
    try:
        _check_suits(config)
        compat.check_scheduler_hooks()
        name = "AsyncSharingScheduler" if config.scheduler_config.async_scheduling else "SharingScheduler"
        pkgutil.resolve_name(f"{_SCHEDULERS}:{name}")
    except (AttributeError, ImportError, TypeError) as error:
        raise Unsuitable(f"This vLLM has moved something that it needs: {error}") from error
    config.scheduler_config.scheduler_cls = f"{_SCHEDULERS}.{name}"


def _check_suits(config: compat.VllmConfig) -> None:
    model, cache, parallel = config.model_config, config.cache_config, config.parallel_config
    context_ranks = parallel.decode_context_parallel_size * parallel.prefill_context_parallel_size
    copies_blocks = parallel.worker_cls in compat.BLOCK_COPYING_WORKERS
    copies_wrongly = compat.copies_out_of_bounds()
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
        "The engine's worker is not known to copy cache blocks.": not copies_blocks,
        "Without pinned memory, as on WSL2, this vLLM copies cache blocks out of bounds.": copies_wrongly,
        "The engine already has a scheduler_cls.": config.scheduler_config.scheduler_cls,
    }
    rule_out(reasons)
