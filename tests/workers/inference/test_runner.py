"""The runner alone, over an engine whose every answer the test gives."""

import asyncio
import functools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.base.errors import EngineDead
from headrace.base.settings import Settings
from headrace.jobs.endpoints import COMPLETIONS
from headrace.jobs.records import Reply, Task
from headrace.jobs.waits import Wait
from headrace.storage.postgres.transitions.shards import STRIKES_TO_ISOLATE, Claim, PassOver
from headrace.workers.engines.protocol import Engine, Progress, PutOff
from headrace.workers.inference import queues
from headrace.workers.inference import runner as runner_module
from headrace.workers.inference.budget import Budget
from headrace.workers.inference.leases import Shard
from headrace.workers.inference.runner import Runner

FINE = Reply(200, b"{}")


class Puppet(Engine):
    def __init__(self, capacity=10):
        self.state = Progress(capacity)
        self.bodies, self.replies = [], {}

    def progress(self):
        return self.state

    async def answer(self, endpoint, body):
        self.bodies.append(body)
        reply = self.replies[body["prompt"]] = asyncio.get_running_loop().create_future()
        return await reply


def shard_of(prompts, strikes=0, job="job", owner="ana", **settings):
    shard = Shard(Claim(1, 1, job, COMPLETIONS, True, "plan", 0, 0, 0, strikes, [], 0, owner, "fake"))
    shard.tasks = [Task([n], [b""], json.dumps({"prompt": p, **settings}).encode()) for n, p in enumerate(prompts)]
    shard.todo, shard.unanswered = list(range(len(prompts))), len(prompts)
    return shard


class Rig:
    def __init__(self, capacity=10, row_seconds=600, cap=None, shortcuts=None):
        self.engine, self.finished = Puppet(capacity), []
        limits = Settings(row_timeout_seconds=row_seconds, models={"fake": {"default_max_tokens": cap}})
        self.runner = Runner(self.engine, shortcuts or self.engine, None, limits, self.finished.append)
        self.tasks = [asyncio.create_task(self.runner.run_timers())]

    async def admit(self, shard):
        self.tasks.append(asyncio.create_task(self.runner.admit(shard, shard.todo)))
        await settled()
        return shard

    def running(self):
        return sorted(prompt for prompt, reply in self.engine.replies.items() if not reply.done())

    async def reply(self, prompt, reply=FINE):
        future = self.engine.replies[prompt]
        future.set_exception(reply) if isinstance(reply, Exception) else future.set_result(reply)
        await settled()


async def settled():
    for _ in range(10):
        await asyncio.sleep(0)


def on_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **more):
        asyncio.run(asyncio.wait_for(test(*arguments, **more), 30))

    return run


@on_a_loop
async def test_the_engine_is_kept_full_across_shards_and_never_overfull():
    rig = Rig(capacity=2)
    first = await rig.admit(shard_of("abc"))
    assert list(rig.engine.replies) == ["a", "b"]
    await rig.reply("b")
    await rig.admit(shard_of("d"))
    assert list(rig.engine.replies) == ["a", "b", "c"]
    await rig.reply("a")
    assert (list(rig.engine.replies), rig.finished) == (["a", "b", "c", "d"], [])
    await rig.reply("c")
    assert rig.finished == [first]
    assert [outcome.index for outcome in first.answered] == [1, 0, 2]


@on_a_loop
async def test_large_rows_wait_for_bytes_though_the_engine_has_room(monkeypatch):
    monkeypatch.setattr(runner_module, "_MOST_BYTES_IN_FLIGHT", 100)
    rig = Rig()
    await rig.admit(shard_of(["a" * 200]))
    await rig.admit(shard_of("b"))
    assert "b" not in rig.engine.replies
    await rig.reply("a" * 200)
    assert "b" in rig.engine.replies


@on_a_loop
async def test_an_engines_exception_is_its_rows_outcome_and_its_death_is_nobodys():
    rig = Rig()
    shard = await rig.admit(shard_of("abc"))
    await rig.reply("a", KeyError("x"))
    await rig.reply("b", EngineDead("It died."))
    await rig.reply("c", Reply(500, b"what a dying engine says"))
    assert [(outcome.index, outcome.reply.cause) for outcome in shard.answered] == [(0, "engine_error")]
    assert (rig.runner.death, shard.in_flight) == ("It died.", 2)
    await rig.runner.drain()


@pytest.mark.parametrize(("lost", "causes"), [(True, []), (False, ["request_timeout"])])
@on_a_loop
async def test_a_row_is_abandoned_when_its_shard_is_lost_or_its_time_is_up(lost, causes):
    rig = Rig(row_seconds=600 if lost else 0.001)
    shard = await rig.admit(shard_of("a"))
    shard.lost = lost
    await rig.runner.drain()
    assert rig.engine.replies["a"].cancelled()
    assert [outcome.reply.cause for outcome in shard.answered] == causes


@on_a_loop
async def test_the_default_cap_fills_only_a_gap():
    rig = Rig(cap=7)
    await rig.admit(shard_of("a"))
    await rig.admit(shard_of("b", max_tokens=0))
    assert [body["max_tokens"] for body in rig.engine.bodies] == [7, 0]


@on_a_loop
async def test_an_isolated_shard_takes_no_shortcut():
    rig = Rig(shortcuts=(shortcuts := Puppet()))
    await rig.admit(shard_of("a"))
    await rig.admit(shard_of("b", strikes=STRIKES_TO_ISOLATE))
    assert (list(shortcuts.replies), list(rig.engine.replies)) == (["a"], ["b"])


BUSY = Wait("server_failing", "HTTP 504.")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(runner_module, "_TIMER_SECONDS", 0.005)
    monkeypatch.setattr(queues, "backoff", lambda tries: 0)
    for module in (queues, runner_module):
        monkeypatch.setattr(module, "STALL_SECONDS", 0.02)


async def eventually(condition):
    while not condition():
        await asyncio.sleep(0.002)


@on_a_loop
async def test_rows_that_hang_give_up_places_to_another_owner_and_run_again(impatient):
    rig = Rig(capacity=4)
    hung = await rig.admit(shard_of("abcde"))
    assert await rig.runner.wait_for_room() == PassOver(owners={"ana"})
    await rig.admit(shard_of("xyz", job="other", owner="bob"))
    await eventually(lambda: "y" in rig.engine.replies)
    await asyncio.sleep(0.1)
    assert rig.running() == ["a", "b", "x", "y"]
    while hung.unanswered:
        await rig.reply(rig.running()[0])
    assert sorted(outcome.index for outcome in hung.answered) == [0, 1, 2, 3, 4]


@on_a_loop
async def test_a_row_that_is_put_off_slows_only_its_own_job(impatient):
    rig = Rig(capacity=2)
    await rig.admit(shard_of("abc"))
    for prompt in "ab":
        await rig.reply(prompt, PutOff(BUSY, 600))
    await eventually(lambda: rig.runner.waits)
    assert (rig.running(), rig.runner.waits) == ([], {"job": BUSY})
    assert await rig.runner.wait_for_room() == PassOver(jobs={"job"})
    await rig.admit(shard_of("xy", job="other"))
    assert rig.running() == ["x", "y"]


@pytest.mark.parametrize("is_general", [False, True])
@on_a_loop
async def test_a_server_that_has_taken_a_slow_row_again_is_no_longer_blamed(impatient, monkeypatch, is_general):
    monkeypatch.setattr(queues, "_NOTABLE_SECONDS", 0)
    rig = Rig()
    await rig.admit(shard_of("a"))
    await rig.reply("a", PutOff(BUSY, 0.5, is_general=is_general))
    await eventually(lambda: rig.runner.waits)
    await eventually(lambda: not rig.runner.waits)
    assert rig.running() == ["a"]


@on_a_loop
async def test_a_job_that_its_budget_holds_back_lets_others_be_claimed(monkeypatch):
    monkeypatch.setattr(queues, "STALL_SECONDS", 3600)
    rig, shard = Rig(), shard_of("abc")
    shard.budget = Budget(shard.endpoint, lambda used, wanted: 100)
    shard.budget.share(3, 0)
    await rig.admit(shard)
    assert (rig.running(), await rig.runner.wait_for_room()) == (["a"], PassOver(jobs={"job"}))


@pytest.mark.parametrize(("is_general", "causes"), [(False, ["request_timeout"]), (True, [])])
@on_a_loop
async def test_a_rows_clock_stops_while_its_server_is_at_fault(impatient, is_general, causes):
    rig = Rig(row_seconds=0.5)
    shard = await rig.admit(shard_of("a"))
    await rig.reply("a", PutOff(BUSY, 600, is_general=is_general))
    await asyncio.sleep(0.6)
    assert [outcome.reply.cause for outcome in shard.answered] == causes
    assert (await rig.runner.wait_for_room()).endpoints == ({COMPLETIONS} if is_general else set())


@on_a_loop
async def test_a_shard_runs_alone_though_other_rows_hang_or_are_due(impatient):
    rig = Rig()
    await rig.admit(shard_of("ab"))
    await rig.reply("b", PutOff(BUSY))
    await rig.runner.isolate(True)
    await rig.runner.drain()
    await rig.admit(shard_of("s", strikes=STRIKES_TO_ISOLATE, job="suspect"))
    await asyncio.sleep(0.1)
    assert rig.running() == ["s"]
    await rig.runner.isolate(False)
    await eventually(lambda: rig.running() == ["a", "b", "s"])


@settings(max_examples=25)
@given(
    jobs=st.lists(st.tuples(st.sampled_from(["ana", "cy"]), st.text("wph", min_size=1, max_size=9)), max_size=4),
    capacity=st.integers(4, 6),
)
@on_a_loop
async def test_whatever_other_jobs_rows_do_a_well_job_finishes_and_no_row_has_two_outcomes(impatient, jobs, capacity):
    """A row is well, is deferred, or hangs, until all heal."""
    rig, healed = Rig(capacity), asyncio.Event()

    async def answer(endpoint, body):
        assert rig.runner.in_flight <= capacity
        await asyncio.sleep(0)
        if body["prompt"] == "h":
            await healed.wait()
        if body["prompt"] == "p" and not healed.is_set():
            raise PutOff(BUSY)
        return FINE

    rig.engine.answer = answer
    sick = [await rig.admit(shard_of(rows, job=f"job {n}", owner=owner)) for n, (owner, rows) in enumerate(jobs)]
    assert "bob" not in (await rig.runner.wait_for_room()).owners
    well = await rig.admit(shard_of("www", job="well", owner="bob"))
    await eventually(lambda: not well.unanswered)
    healed.set()
    await eventually(lambda: len(rig.finished) == len(sick) + 1)
    for shard in (well, *sick):
        assert sorted((outcome.index, outcome.reply) for outcome in shard.answered) == [(n, FINE) for n in shard.todo]
