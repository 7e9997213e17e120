"""Follows the engine's steps, to know that it lives and how many rows it wants."""

from typing import Any

from headrace.workers.engines.protocol import Progress

_FULL_CACHE = 0.9
_SHORTEST_LINE = 32


class StepWatcher:
    """One of vLLM's stat loggers. It is told of every step."""

    def __init__(self, batch_size: int) -> None:
        self.progress = Progress(capacity=2 * batch_size, running=0)
        self._batch_size = batch_size
        self._cache_usage = 0.0

    def record(self, scheduler_stats: Any, iteration_stats: Any, *_: Any, **__: Any) -> None:
        if iteration_stats:
            self.progress.steps += 1
            self.progress.tokens += iteration_stats.num_generation_tokens + iteration_stats.prompt_token_stats.computed
        if scheduler_stats:
            # A long prompt is read over many steps that put out nothing.
            self.progress.steps += scheduler_stats.kv_cache_usage != self._cache_usage
            self._cache_usage = scheduler_stats.kv_cache_usage
            # When the cache limits the batch, a full line would only keep rows from other workers.
            capacity = 2 * self._batch_size
            if self._cache_usage > _FULL_CACHE:
                capacity = min(capacity, 2 * scheduler_stats.num_running_reqs + _SHORTEST_LINE)
            self.progress.capacity = capacity
            # Rows that end in their first step have left by the time it is counted.
            ended = len(iteration_stats.finished_requests) if iteration_stats else 0
            self.progress.running = scheduler_stats.num_running_reqs + ended

    def log(self) -> None: ...

    def log_engine_initialized(self) -> None: ...

    def record_sleep_state(self, *_: Any, **__: Any) -> None: ...
