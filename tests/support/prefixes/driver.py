"""Builds a real scheduler, and runs rows through it as vLLM's core would."""

import copy
import random
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import cache

import torch
from vllm import EngineArgs, SamplingParams
from vllm.lora.request import LoRARequest
from vllm.utils.hashing import sha256
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output import StructuredOutputManager

from headrace.workers.engines.vllm.shortcuts.prefixes import MARK
from headrace.workers.engines.vllm.shortcuts.prefixes.installing import install
from tests.support.prefixes import layouts
from tests.support.prefixes.runner import CheckingRunner

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_MOST_STEPS = 20_000


@dataclass
class Row:
    prompt: list
    max_tokens: int = 1
    # The tokens that each later turn of a session adds.
    turns: list = field(default_factory=list)
    marked: bool = True
    salt: str | None = None
    adapter: str | None = None
    embeds: bool = False
    prompt_logprobs: int | None = None


@dataclass
class Engine:
    overlapped: bool
    block_size: int = 32
    blocks: int = 2048
    max_num_seqs: int = 256
    step_tokens: int = 4096
    in_flight: int = 512
    block_bytes: int = 4096
    groups: tuple = layouts.PLAIN
    # The chances, at each step, of an abort and of a reset of the cache.
    aborts: float = 0
    resets: float = 0

    def size_of(self, group):
        return self.block_size * group.scale

    @property
    def largest_block(self):
        return max(map(self.size_of, self.groups))


@cache
def _config():
    init_none_hash(sha256)
    return EngineArgs(MODEL, skip_tokenizer_init=True, enforce_eager=True, max_model_len=2048).create_engine_config()


def new_config():
    config = copy.copy(_config())
    for part in ("model_config", "cache_config", "scheduler_config", "parallel_config", "aux_output_config"):
        setattr(config, part, copy.copy(getattr(config, part)))
    return config


def new_scheduler(engine, stock):
    config = new_config()
    config.cache_config.block_size = engine.block_size
    config.cache_config.num_gpu_blocks = engine.blocks
    limits = config.scheduler_config
    limits.async_scheduling = engine.overlapped
    limits.max_num_seqs = engine.max_num_seqs
    limits.max_num_batched_tokens = limits.max_num_scheduled_tokens = engine.step_tokens
    if not stock:
        install(config)
    blocks = layouts.cache_config(engine, config)
    grammars = StructuredOutputManager(config)
    return limits.get_scheduler_cls()(config, blocks, grammars, engine.largest_block, hash_block_size=engine.block_size)


class Run:
    def __init__(self, engine, rows, stock=False):
        self.scheduler = new_scheduler(engine, stock)
        self._engine = engine
        self._rows = {str(n): row for n, row in enumerate(rows)}
        seeds = {name: hash((row.salt, row.adapter, row.embeds and name)) for name, row in self._rows.items()}
        self._runner = CheckingRunner(engine, seeds)
        self._hasher = get_request_block_hasher(engine.block_size, sha256)
        self._random = random.Random(0)
        self._turns_left = {}
        self._executing = deque()
        self._counts = Counter()
        self._cached = {}
        self._trace = []

    def finish(self):
        """Returns what happened."""
        unsent = deque(self._rows)
        for _ in range(_MOST_STEPS):
            while unsent and len(self._turns_left) < self._engine.in_flight:
                self._begin(unsent.popleft())
            if not self._turns_left and not self._executing:
                break
            self._advance()
        return self._report(unfinished=len(unsent) + len(self._turns_left))

    def _advance(self):
        if self._turns_left:
            self._executing.append(self._step())
        self._disturb()
        # Async scheduling plans a step before it has the results of the last.
        if len(self._executing) > (self._engine.overlapped and bool(self._turns_left)):
            self._deliver(*self._executing.popleft())

    def _report(self, unfinished):
        pool = self.scheduler.kv_cache_manager.block_pool
        return {
            **self._counts,
            "unfinished": unfinished,
            "leaked": self._engine.blocks - 1 - pool.get_num_free_blocks(),
            "copies": self._runner.copies,
            "cached": [self._cached.get(name) for name in self._rows],
            "trace": hash(tuple(self._trace)),
        }

    def _begin(self, name):
        self._turns_left[name] = deque(self._rows[name].turns)
        self._send(name, self._rows[name].prompt)

    def _send(self, name, tokens):
        row = self._rows[name]
        marks = dict(MARK) if row.marked else None
        params = SamplingParams(max_tokens=row.max_tokens, extra_args=marks, prompt_logprobs=row.prompt_logprobs)
        request = Request(
            name,
            None if row.embeds else list(tokens),
            params,
            None,
            prompt_embeds=torch.full((len(tokens), 1), float(name)) if row.embeds else None,
            lora_request=row.adapter and LoRARequest("adapter", 1, row.adapter),
            cache_salt=row.salt,
            block_hasher=self._hasher,
            resumable=bool(row.turns),
        )
        self.scheduler.add_request(request)

    def _step(self):
        step = self.scheduler.schedule()
        copies = len(step.kv_cache_block_copies or ())
        self._counts["steps"] += step.total_num_scheduled_tokens > 0
        self._counts["tokens"] += step.total_num_scheduled_tokens
        self._counts["preemptions"] += len(step.preempted_req_ids)
        self._counts["most_copies"] = max(self._counts["most_copies"], copies)
        blocks = [new.block_ids for new in step.scheduled_new_reqs]
        self._trace.append(repr((step.num_scheduled_tokens, blocks, step.scheduled_cached_reqs.new_block_ids)))
        return step, self._runner.execute(step)

    def _disturb(self):
        if self._turns_left and self._random.random() < self._engine.aborts:
            self._end(self._random.choice(list(self._turns_left)))
            self._counts["aborts"] += 1
        if self._random.random() < self._engine.resets:
            self._counts["preempted_by_resets"] += len(self.scheduler.running)
            assert self.scheduler.reset_prefix_cache(reset_running_requests=True)
            self._runner.change_weights()
            self._counts["resets"] += 1

    def _deliver(self, step, result):
        for outputs in self.scheduler.update_from_output(step, result).values():
            for output in outputs.outputs:
                name = output.request_id
                if output.prefill_stats:
                    self._cached.setdefault(name, output.prefill_stats.num_cached_tokens)
                if output.finished and self._turns_left[name]:
                    self._send(name, [*output.new_token_ids, *self._turns_left[name].popleft()])
                    self._counts["turns"] += 1
                elif output.finished:
                    self._end(name)

    def _end(self, name):
        del self._turns_left[name]
        self.scheduler.finish_requests(name, RequestStatus.FINISHED_ABORTED)
