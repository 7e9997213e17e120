"""vLLM's schedulers, with prefixes shared to the token. These run in the engine's core."""

import logging
from itertools import islice
from typing import Any

from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.request import RequestStatus

from headrace.workers.engines.protocol import Unsuitable
from headrace.workers.engines.vllm.shortcuts.prefixes.copying import Lender
from headrace.workers.engines.vllm.shortcuts.prefixes.forecast import Step
from headrace.workers.engines.vllm.shortcuts.prefixes.rows import takes_part

log = logging.getLogger(__name__)


class SharingScheduler(Scheduler):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._lender: Lender | None = None
        # Requests that take part, from their lookup in the cache until their whole prompt is scheduled.
        self._reading: dict[Any, None] = {}
        self._held_back: set[Any] = set()
        try:
            self._check_cache()
            # What a step reads of vLLM is read once now, while a missing name costs only the sharing.
            self._forecast()
            self._lender = Lender(self.kv_cache_manager, self.block_size)
        except Exception as error:
            log.warning("Prefixes are shared only in whole blocks. %r", error)

    def _check_cache(self) -> None:
        cache = self.kv_cache_manager
        managers = cache.coordinator.single_type_managers
        if not cache.enable_caching or [type(manager) for manager in managers] != [FullAttentionManager]:
            raise Unsuitable("The model's cache is not plain attention's.")
        if not self.block_size == self.hash_block_size == managers[0].block_size:
            raise Unsuitable("The cache is not hashed a block at a time.")

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        if self._lender is None:
            return super().schedule(*args, **kwargs)
        self._held_back = self._choose_held_back(self._lender)
        output = super().schedule(*args, **kwargs)
        running = [request for request in self._reading if request.status == RequestStatus.RUNNING]
        self._lender.end_step(running)
        self._reading = {row: None for row in running if row.num_computed_tokens < row.num_prompt_tokens}
        return output

    def _forecast(self) -> Step[Any]:
        seated = len(self.running) + len(self.kv_holding_waiting)
        seats = self.max_num_active_reqs - seated
        tokens = self.max_num_scheduled_tokens - len(self.running)
        return Step(self.block_size, seats, tokens, self.kv_cache_manager.block_pool.get_num_free_blocks())

    def _choose_held_back(self, lender: Lender) -> set[Any]:
        if not self.waiting:
            return set()
        step = self._forecast()
        for request in self._reading:
            if request.status == RequestStatus.RUNNING:
                step.add_running(lender.outlook(request), request.num_tokens - request.num_computed_tokens)
        seen = 0
        for request in self.waiting:
            if step.is_settled():
                break
            seen += 1
            if takes_part(request):
                step.add_waiting(request, lender.outlook(request))
            else:
                step.add_stranger(request.num_tokens)
        held_back = set(step.followers())
        if held_back and step.out_of_blocks:
            # The rows behind would take the followers' blocks.
            held_back.update(islice(self.waiting, seen - 1, None))
        return held_back

    def _handle_blocked_waiting_request(self, request: Any, *args: Any, **kwargs: Any) -> bool:
        """vLLM passes over a request that is not ready, and keeps its place in line."""
        return request not in self._held_back and super()._handle_blocked_waiting_request(request, *args, **kwargs)

    def _get_local_prefix_cache_hit(self, request: Any, *bound: Any, **named: Any) -> Any:
        usual = super()._get_local_prefix_cache_hit(request, *bound, **named)
        if self._lender is None or not takes_part(request):
            return usual
        self._reading[request] = None
        if hasattr(request, "get_max_cache_hit_length"):
            limit = request.get_max_cache_hit_length(*bound, *named.values())
        else:  # Before 0.34. The last token is always computed, for its logits.
            limit = request.num_tokens - 1
        return self._lender.extend(request, usual[0], usual[1], limit) + usual[2:]


class AsyncSharingScheduler(SharingScheduler, AsyncScheduler):  # type: ignore[misc]
    pass
