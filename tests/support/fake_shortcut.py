"""The fake engine with a shortcut, whose replies say that they are its own. The option `fault` breaks it.

`wrong`, `raises`, `owns up`, `kills` and `hangs` strike every request. With ` on rows`, the probe passes.
With the option `marks`, it answers only its probes, and marks rows. With `starts`, it has the engine mark them.
"""

import asyncio

import msgspec

from headrace.jobs.endpoints import CHAT
from headrace.jobs.records import Reply
from headrace.workers.engines.protocol import Disproved, Offer
from tests.support.fake_engine import FakeEngine

NAME = "tests.support.fake_shortcut:EngineWithShortcut"
QUICK = "chatcmpl-quick"
PROBE = "A probe"


class EngineWithShortcut(FakeEngine):
    def shortcuts(self):
        mark = {"user": "marked"} if self.options.get("marks") else None
        start = self._start if self.options.get("starts") else None
        return [Offer("labels", CHAT, lambda: _Shortcut(self), mark, start)]

    async def _start(self):
        usual = self.answer
        self.answer = lambda endpoint, body: usual(endpoint, {"user": "started"} | body)


class _Shortcut:
    def __init__(self, engine):
        self.engine = engine
        self.fault, _, self.only_on = engine.options.get("fault", "").partition(" on ")
        if self.fault == "moved":
            raise ImportError("No module named 'moved'")

    def probes(self):
        return [{"model": "fake", "messages": [{"role": "user", "content": PROBE}]}]

    def agrees(self, quick, usual):
        return quick["choices"] == usual["choices"]

    async def answer(self, body):
        prompt = body["messages"][-1]["content"]
        fault = None if self.only_on and prompt == PROBE else self.fault
        if fault == "kills":
            self.engine.state.dead = True
        if fault == "hangs":
            await asyncio.sleep(3600)
        if fault == "owns up":
            raise Disproved("It caught itself.")
        if fault in ("raises", "kills") or "REFUSE" in prompt:
            raise RuntimeError(f"Cannot answer {prompt}")
        reply = self.engine.reply(CHAT, body, prompt + "?" * (fault == "wrong"))
        return Reply(200, msgspec.json.encode({**reply, "id": QUICK}))
