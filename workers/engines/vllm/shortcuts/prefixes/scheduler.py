"""vLLM's schedulers, with prefixes shared to the token. They run in the engine's core."""

import logging
from itertools import islice

from headrace.workers.engines.protocol import Unsuitable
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
            # A trial forecast reads vLLM's attributes while a missing one costs only the sharing.
            self._forecast()
            self._copier = BlockCopier(self.kv_cache_manager, self.block_size)
            self._is_sharing = True
        except Exception as error:
            log.warning("Prefixes are shared only in whole blocks. %r", error)

    def _check_cache(self) -> None:
        cache = self.kv_cache_manager
        managers = cache.coordinator.single_type_managers
        if not cache.enable_caching or [type(manager) for manager in managers] != [compat.FullAttentionManager]:
            raise Unsuitable("The model's cache is not plain attention's.")
        if not self.block_size == self.hash_block_size == managers[0].block_size:
            raise Unsuitable("The cache is not hashed a block at a time.")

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
        return StepForecast(self.block_size, slots, tokens, self.kv_cache_manager.block_pool.get_num_free_blocks())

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
