"""Answering in three stages: prepare a group of rows, run each, and finish a group of replies.

Tokenizing and decoding cost far less in bulk. An engine's step ends many rows at once, and as many start in their
place, so a group is the rows that reach a stage in one turn of the loop, and no row waits for a group to fill.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

from headrace.base.errors import EngineDead
from headrace.jobs.endpoints import Body
from headrace.jobs.records import Reply
from headrace.workers.engines.protocol import Engine

Input = TypeVar("Input")
Output = TypeVar("Output")

# The engine starts on one group while the next is prepared.
_GROUP_ROWS = 64


class Request(NamedTuple):
    endpoint: str
    body: Body


class StagedEngine(Engine, ABC, Generic[Input, Output]):
    """If a group's stage raises, its rows go through that stage again one at a time, so only the bad one fails."""

    @abstractmethod
    async def prepare(self, rows: list[Request]) -> Sequence[Input | Reply]:
        """One item for each row. A Reply is that row's outcome, and it is not run."""

    @abstractmethod
    async def run(self, prepared: Input) -> Output:
        """Cancelling this abandons the row."""

    @abstractmethod
    async def finish(self, outputs: list[Output]) -> Sequence[Reply]: ...

    async def answer(self, endpoint: str, body: Body) -> Reply:
        prepared = await self._preparing.join(Request(endpoint, body))
        if isinstance(prepared, Reply):
            return prepared
        return await self._finishing.join(await self.run(prepared))

    @cached_property
    def _preparing(self) -> "Groups[Request, Input | Reply]":
        return Groups(self.prepare)

    @cached_property
    def _finishing(self) -> "Groups[Output, Reply]":
        return Groups(self.finish)


class Groups(Generic[Input, Output]):
    """Runs one stage on groups of items, and gives each caller the result for its own item."""

    def __init__(self, stage: Callable[[list[Input]], Awaitable[Sequence[Output]]]) -> None:
        self._stage = stage
        self._waiting: dict[asyncio.Future[Output], Input] = {}
        # The loop holds a task only weakly.
        self._tasks: set[asyncio.Task[None]] = set()

    def join(self, item: Input) -> asyncio.Future[Output]:
        if len(self._waiting) in (0, _GROUP_ROWS):
            self._waiting = {}
            task = asyncio.create_task(self._pass(self._waiting))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        future = asyncio.get_running_loop().create_future()
        self._waiting[future] = item
        return future

    async def _pass(self, group: dict[asyncio.Future[Output], Input]) -> None:
        if group is self._waiting:
            self._waiting = {}
        try:
            results = dict(zip(group, await self._stage(list(group.values())), strict=True))
        except Exception as error:
            for future, item in group.items():
                if future.cancelled():
                    continue
                if len(group) == 1 or isinstance(error, EngineDead):
                    future.set_exception(error)
                else:
                    await self._pass({future: item})
            return
        for future, result in results.items():
            if not future.cancelled():
                future.set_result(result)
