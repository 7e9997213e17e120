"""Sessions that would fill a real scheduler's cache, under each way of deciding how many may run."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace

from vllm.v1.core.kv_cache_utils import get_max_concurrency_for_kv_cache_config
from vllm.v1.engine.core import EngineCore

from headrace.workers.engines.vllm.shortcuts.session_budget import SessionBudget
from tests.support.prefixes import layouts
from tests.support.prefixes.driver import Engine, Row, Run

_BLOCK = 16
_LAYOUTS = {"plain": layouts.PLAIN, "windows": layouts.GEMMA_3, "mamba": layouts.MAMBA}
# A step with nothing to do may be waiting for the last one's result, or for a session to take its room.
_IDLE_STEPS = 10


class _Sessions(Run):
    """Each session starts when it is given room, as a row of the labels shortcut does."""

    async def finish_within(self, reserve):
        self._ended = {name: asyncio.Event() for name in self._rows}
        tasks = [asyncio.create_task(self._session(name, reserve)) for name in self._rows]
        idle = 0
        while idle < _IDLE_STEPS:
            await asyncio.sleep(0)
            steps = self._counts["steps"]
            self._advance()
            idle = idle + 1 if steps == self._counts["steps"] else 0
            self._counts["most_sessions"] = max(self._counts["most_sessions"], len(self._turns_left))
        return self._report(unfinished=sum(not task.done() for task in tasks))

    async def _session(self, name, reserve):
        row = self._rows[name]
        async with reserve(_length(row)):
            self._begin(name)
            await self._ended[name].wait()

    def _end(self, name):
        super()._end(name)
        self._ended[name].set()


def _length(row):
    return len(row.prompt) + sum(1 + len(turn) for turn in row.turns) + 1


def _no_budget(_):
    return nullcontext


def _budget(scheduler):
    core = object.__new__(EngineCore)
    core.scheduler = scheduler

    async def call(method):
        return getattr(core, method)()

    client = SimpleNamespace(call_utility_async=call)
    return SessionBudget(SimpleNamespace(vllm_config=scheduler.vllm_config, engine_core=client)).reserve


def _by_tokens(scheduler):
    """Every session here is at most six blocks long."""
    requests = get_max_concurrency_for_kv_cache_config(scheduler.vllm_config, scheduler.kv_cache_config)
    places = asyncio.Semaphore((int(requests * scheduler.max_model_len) - _BLOCK) // (6 * _BLOCK))
    return lambda _: places


def budgets(overlapped):
    # Each prompt ends a block, so each session needs more blocks for its second turn.
    rows = [Row([100 + n] * _BLOCK * (1 + n % 5), turns=[[7], [8]]) for n in range(40)]
    ways = {"no budget": _no_budget, "by tokens": _by_tokens, "budget": _budget}
    report = {}
    for name, layout in _LAYOUTS.items():
        engine = Engine(overlapped, _BLOCK, blocks=1 + 30 * len(layout), groups=layout)
        engine.step_tokens = 256
        runs = {way: _Sessions(engine, rows, stock=name == "mamba") for way in ways}
        report[name] = {way: asyncio.run(run.finish_within(ways[way](run.scheduler))) for way, run in runs.items()}
    return report
