"""vLLM's schedulers, with prefixes shared to the token. They run in the engine's core."""

import logging
from itertools import islice

from headrace.workers.engines.protocol import Unsuitable, rule_out
from headrace.workers.engines.vllm import compat
from headrace.workers.engines.vllm.compat import AsyncScheduler, KVCacheBlocks, Request, RequestStatus, Scheduler
from headrace.workers.engines.vllm.shortcuts.prefixes.copying import BlockCopier, takes_part
from headrace.workers.engines.vllm.shortcuts.prefixes.forecast import StepForecast

log = logging.getLogger(__name__)


class SharingScheduler(compat.SchedulerHooks, Scheduler):  # type: ignore[misc]
    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self.deferred = set()
        # The requests that take part, from their lookup in the cache until their whole prompt is scheduled.
        self._prefilling: dict[Request, None] = {}
        self._is_sharing = False
        try:
            self._check_cache()
            self._copier = BlockCopier(self.kv_cache_manager)
            # A trial forecast reads vLLM's attributes while a missing one costs only the sharing.
            self._forecast()
            self._is_sharing = True
        except Exception as error:
            log.warning("Prefixes are shared only in whole blocks. %r", error)

    def _check_cache(self) -> None:
        cache = self.kv_cache_manager
        managers = cache.coordinator.single_type_managers
        known = {compat.FullAttentionManager, compat.SlidingWindowManager, compat.ChunkedLocalAttentionManager}
        if not cache.enable_caching or not known.issuperset(map(type, managers)):
            raise Unsuitable("The model's cache is not that of full, sliding-window or chunked attention.")
        specs = compat.layer_specs(cache.kv_cache_config)
        sizes = [manager.block_size for manager in managers]
        # Some models keep a summary of several tokens, or a convolution's inputs, as if those were attention's.
        is_plain = all(spec.tokens_per_state == 1 and spec.head_size_v for spec in specs)
        # Groups lie over the same memory, and some versions copy only as much of a block as the first group fills.
        is_uneven = len(managers) > 1 and any(spec.page_size_padded for spec in specs)
        reasons = {
            "The cache does not hold a key and a value for each token.": not is_plain,
            "Some of the cache's blocks are padded.": is_uneven,
            "The cache's largest block is not the unit of its hits.": max(sizes) != self.block_size,
        }
        rule_out(reasons)

    def schedule(self, *args: object, **kwargs: object) -> object:
        if not self._is_sharing:
            return super().schedule(*args, **kwargs)
        self.deferred = self._choose_deferred()
        output = super().schedule(*args, **kwargs)
        running = [request for request in self._prefilling if request.status == RequestStatus.RUNNING]
        self._copier.end_step(running)
        self._prefilling = {row: None for row in running if row.num_computed_tokens < row.num_prompt_tokens}
        return output

    def shares_prefixes(self, request: Request) -> bool:
        return self._is_sharing and takes_part(request)

    def extend_hit(self, request: Request, blocks: KVCacheBlocks, tokens: int, limit: int) -> tuple[KVCacheBlocks, int]:
        self._prefilling[request] = None
        return self._copier.extend_hit(request, blocks, tokens, limit)

    def _forecast(self) -> StepForecast[Request]:
        slots = self.max_num_active_reqs - len(self.running) - len(self.kv_holding_waiting)
        tokens = self.max_num_scheduled_tokens - len(self.running)
        return StepForecast(self.block_size, slots, tokens, self._copier.free_blocks())

    def _choose_deferred(self) -> set[Request]:
        if not self.waiting:
            return set()
        step = self._forecast()
        for request in self._prefilling:
            if request.status == RequestStatus.RUNNING:
                step.add_running(self._copier.look_up(request), request.num_tokens - request.num_computed_tokens)
        seen = 0
        for request in self.waiting:
            if step.is_settled():
                break
            seen += 1
            if takes_part(request):
                step.add_waiting(request, self._copier.look_up(request))
            else:
                step.admit(request.num_tokens)
        deferred = set(step.followers())
        if deferred and step.out_of_blocks:
            # The rows behind the followers would take their blocks.
            deferred.update(islice(self.waiting, seen - 1, None))
        return deferred


class AsyncSharingScheduler(SharingScheduler, AsyncScheduler):  # type: ignore[misc]
    pass
