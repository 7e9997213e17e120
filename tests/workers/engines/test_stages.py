import asyncio

import pytest

from headrace.base.errors import EngineDead
from headrace.jobs.endpoints import COMPLETIONS
from headrace.jobs.records import Reply
from headrace.workers.engines.stages import StagedEngine

REFUSED = Reply(400, b"refused")


class Upper(StagedEngine):
    """Notes the groups that it is given. A row that names a stage makes that stage raise."""

    def __init__(self, error=ValueError):
        self.error = error
        self.groups = {"prepare": [], "run": [], "finish": []}

    def see(self, stage, rows):
        self.groups[stage].append(rows)
        if stage in rows:
            raise self.error(stage)

    def ask(self, prompt):
        return self.answer(COMPLETIONS, {"prompt": prompt})

    async def prepare(self, requests):
        rows = [request.body["prompt"] for request in requests]
        self.see("prepare", rows)
        return [REFUSED if row == "refuse" else row for row in rows]

    async def run(self, prepared):
        self.see("run", [prepared])
        if prepared == "slow":
            await asyncio.Event().wait()
        return prepared

    async def finish(self, outputs):
        self.see("finish", outputs)
        return [Reply(200, output.upper().encode()) for output in outputs if output != "lost"]


def answers(stages, *rows):
    async def together():
        return await asyncio.gather(*map(stages.ask, rows), return_exceptions=True)

    return [reply.body if isinstance(reply, Reply) else type(reply) for reply in asyncio.run(together())]


def test_rows_that_start_together_are_prepared_and_finished_in_one_call():
    stages = Upper()
    assert answers(stages, "a", "refuse", "b") == [b"A", b"refused", b"B"]
    assert stages.groups == {"prepare": [["a", "refuse", "b"]], "run": [["a"], ["b"]], "finish": [["a", "b"]]}


@pytest.mark.parametrize("bad", ["prepare", "run", "finish", "lost"])
def test_a_row_that_breaks_a_stage_fails_alone(bad):
    assert answers(Upper(), "a", bad, "b") == [b"A", ValueError, b"B"]


def test_a_dead_engine_is_not_asked_again_for_each_row():
    stages = Upper(EngineDead)
    assert answers(stages, "a", "prepare") == [EngineDead, EngineDead]
    assert len(stages.groups["prepare"]) == 1


@pytest.mark.parametrize("others", [["a"], ["a", "prepare"]])
def test_a_slow_or_abandoned_row_holds_up_no_other(others):
    async def scenario():
        stages = Upper()
        abandoned, slow, *rest = (asyncio.create_task(stages.ask(row)) for row in ["x", "slow", *others])
        await asyncio.sleep(0)
        abandoned.cancel()
        replies = await asyncio.wait_for(asyncio.gather(*rest, return_exceptions=True), 10)
        assert replies[0].body == b"A"
        assert not slow.done() and ["x"] not in stages.groups["run"]

    asyncio.run(scenario())
