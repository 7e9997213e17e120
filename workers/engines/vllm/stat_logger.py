"""Follows the engine's steps, to know that it is alive and how many rows it wants."""

from headrace.workers.engines.protocol import Progress
from headrace.workers.engines.vllm.compat import IterationStats, SchedulerStats, StatLoggerBase, VllmConfig

_FULL_CACHE = 0.9
_SHORTEST_QUEUE = 32


class ProgressLogger(StatLoggerBase):  # type: ignore[misc]
    def __init__(self, config: VllmConfig) -> None:
        self._capacity = 2 * config.scheduler_config.max_num_seqs * config.parallel_config.data_parallel_size
        self._cache_usage = 0.0
        self.progress = Progress(self._capacity, context=config.model_config.max_model_len, running=0)

    def record(
        self, scheduler_stats: SchedulerStats | None, iteration_stats: IterationStats | None, *_: object, **__: object
    ) -> None:
        if iteration_stats:
            self.progress.steps += 1
            self.progress.tokens += iteration_stats.num_generation_tokens + iteration_stats.prompt_token_stats.computed
        if scheduler_stats:
            # A long prompt is read over many steps that give no output, but do fill the cache.
            self.progress.steps += scheduler_stats.kv_cache_usage != self._cache_usage
            self._cache_usage = scheduler_stats.kv_cache_usage
            # When the cache limits the batch, a long queue would only keep rows from other workers.
            capacity = self._capacity
            if self._cache_usage > _FULL_CACHE:
                capacity = min(capacity, 2 * scheduler_stats.num_running_reqs + _SHORTEST_QUEUE)
            self.progress.capacity = capacity
            # Rows that end in their first step have left by the time that step is counted.
            ended = len(iteration_stats.finished_requests) if iteration_stats else 0
            self.progress.running = scheduler_stats.num_running_reqs + ended

    def log_engine_initialized(self) -> None: ...
