"""Puts the sharing scheduler into an engine's configuration if it suits, and proves it once the engine has started."""

import asyncio
import pkgutil
from collections.abc import Coroutine
from heapq import nlargest
from math import inf

from headrace.jobs.endpoints import BY_PATH, CHAT, COMPLETIONS, Body
from headrace.jobs.records import Reply
from headrace.workers.engines.protocol import Disproved, Shortcut, Unsuitable, rule_out
from headrace.workers.engines.vllm import compat
from headrace.workers.engines.vllm.compat import IterationStats, extra_stat_logger
from headrace.workers.engines.vllm.serving import Serving
from headrace.workers.engines.vllm.shortcuts.prefixes import AS_FIELD

_SCHEDULERS = f"{__package__}.scheduler"
# These cache types have no scales, or one for a whole layer.
_CACHE_TYPES = {"auto", "float16", "bfloat16", "fp8", "fp8_e4m3", "fp8_e5m2"}
# Each prompt is copied up to the inside of a block, even by a tokenizer of bytes, and fits every layer's window.
# Its next token is obvious only if its start was copied correctly.
_PROBES = ["zebra quilt, zebra quilt, zebra", "maple anvil, maple anvil, maple", "one, two, three, four,"]
# The most that two logprobs may differ. Half-precision arithmetic differs by less.
_TOLERANCE = 0.3
# A sure model's favourite hardly moves if one group of layers has a wrong copy, but its second choice does.
_RUNNER_UP_TOLERANCE = 1.0
_POLL_SECONDS = 0.005

_Answering = Coroutine[object, object, Reply | None]


def install(config: compat.VllmConfig, keeps_retention: bool = False) -> None:
    """Call this before the core starts. If this raises Unsuitable, it has changed nothing.

    `keeps_retention` says that the operator has set `prefix_cache_retention_interval`.
    """
    try:
        _check_suits(config, keeps_retention)
        compat.check_scheduler_hooks()
        name = "AsyncSharingScheduler" if config.scheduler_config.async_scheduling else "SharingScheduler"
        pkgutil.resolve_name(f"{_SCHEDULERS}:{name}")
    except (AttributeError, ImportError, TypeError) as error:
        raise Unsuitable(f"This vLLM has moved something that it needs: {error}") from error
    config.scheduler_config.scheduler_cls = f"{_SCHEDULERS}.{name}"
    # By default, vLLM caches only a prompt's last window. Rows would then wait for blocks that their leader drops.
    config.cache_config.prefix_cache_retention_interval = None


def _check_suits(config: compat.VllmConfig, keeps_retention: bool) -> None:
    model, cache, parallel = config.model_config, config.cache_config, config.parallel_config
    context_ranks = parallel.decode_context_parallel_size * parallel.prefill_context_parallel_size
    copies_blocks = parallel.worker_cls in compat.BLOCK_COPYING_WORKERS
    copies_wrongly = compat.copies_out_of_bounds()
    drops_windows = keeps_retention and model.get_sliding_window() and cache.prefix_cache_retention_interval is not None
    reasons = {
        "The model does not generate text.": model.runner_type != "generate",
        "The model is not a plain decoder.": model.is_encoder_decoder or model.is_diffusion,
        "The model has a recurrent state, which cannot be cut at a token.": model.is_hybrid or model.is_attention_free,
        "Copies of a latent attention (MLA) cache have not been tested.": model.use_mla,
        "With prefix_cache_retention_interval set, the cache drops windows that rows would share.": drops_windows,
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


class Probe:
    """Rows that start from copies of cache blocks, several in one step, must get the answers that they had alone."""

    def __init__(self, serving: Serving, labels: Shortcut | None) -> None:
        """`labels` is the labels shortcut, if it is on. One of its sessions starts from a copy in the same step."""
        self._serving = serving
        self._llm = serving.llm
        self._labels = labels

    def probes(self) -> list[Body]:
        # Requests are dealt out among the replicas.
        prompts = _PROBES * self._llm.vllm_config.parallel_config.data_parallel_size
        return [{"model": self._serving.name, "prompt": prompts, "max_tokens": 1, "temperature": 0, "logprobs": 5}]

    def agrees(self, quick: Body, usual: Body) -> bool:
        return all(map(_are_alike, quick["choices"], usual["choices"]))

    async def answer(self, body: Body) -> Reply | None:
        # The first round leaves its blocks for the second. It has nothing to copy, so its labels are the right ones.
        _, *alone = await asyncio.gather(*self._round(body))
        copies = _CopyCounter(self._llm.vllm_config.cache_config.block_size)
        with extra_stat_logger(self._llm, copies):
            reply, *copied = await self._in_one_step(self._round(body), len(body["prompt"]) + len(alone))
        # A tiny batch may have room for only one copy beside the session.
        least = 2 if self._llm.vllm_config.scheduler_config.max_num_seqs >= 2 + len(alone) else 1
        if reply and reply.ok and copies.most < least:
            raise Unsuitable("The engine did not copy several blocks in one step for its probe.")
        if list(map(_label, copied)) != list(map(_label, alone)):
            raise Disproved("It changed the answer to a probe of the labels shortcut.")
        return reply

    def _round(self, body: Body) -> list[_Answering]:
        answering: list[_Answering] = [self._serving.answer(COMPLETIONS, body | AS_FIELD)]
        if self._labels:
            # That shortcut's last probe takes several turns.
            answering.append(self._labels.answer(self._labels.probes()[-1] | AS_FIELD))
        return answering

    async def _in_one_step(self, answering: list[_Answering], requests: int) -> list[Reply | None]:
        """The core would start on the first request to come, so it is paused until all have come."""
        await self._llm.pause_generation(mode="keep", clear_cache=False)
        tasks = list(map(asyncio.create_task, answering))
        try:
            ended: set[asyncio.Task[Reply | None]] = set()
            while not ended and self._llm.output_processor.get_num_unfinished_requests() < requests:
                ended, _ = await asyncio.wait(tasks, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await self._llm.resume_generation()
        return await asyncio.gather(*tasks)


class _CopyCounter:
    """One of vLLM's stat loggers. A row that ends in its first step, with part of a block cached, was copied in it."""

    def __init__(self, block_size: int) -> None:
        self.most = 0
        self._block_size = block_size

    def record(self, scheduler_stats: object, iteration_stats: IterationStats | None, *_: object, **__: object) -> None:
        ended = iteration_stats.finished_requests if iteration_stats else ()
        copied = [row for row in ended if row.num_generation_tokens == 1 and row.num_cached_tokens % self._block_size]
        self.most = max(self.most, len(copied))


def _label(reply: Reply | None) -> object:
    return reply and BY_PATH[CHAT].show(reply)


def _are_alike(quick: Body, usual: Body) -> bool:
    ours, theirs = (choice["logprobs"]["top_logprobs"][0] for choice in (quick, usual))
    # The second choice is found by its rank, since unlikely tokens are often nearly tied.
    runners_up = [min(nlargest(2, each.values())) for each in (ours, theirs)]
    if max(runners_up) - min(runners_up) > _RUNNER_UP_TOLERANCE:
        return False
    favourites = {max(each, key=each.__getitem__) for each in (ours, theirs)}
    return all(abs(ours.get(token, -inf) - theirs.get(token, -inf)) <= _TOLERANCE for token in favourites)
