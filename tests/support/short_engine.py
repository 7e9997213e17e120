"""A fake embedder whose context is shorter than its files state, as a worker's is when memory is short."""

from headrace.workers.engines.protocol import refusal
from tests.support.fake_engine import FakeEngine

NAME = f"{__name__}:ShortEngine"
CONTEXT = 10


class ShortEngine(FakeEngine):
    async def start(self):
        self.state.context = CONTEXT
        return await super().start()

    async def answer(self, endpoint, body):
        if len(body["input"].split()) > CONTEXT:
            return refusal(400, f"This model's maximum context length is {CONTEXT} tokens.")
        return await super().answer(endpoint, body)
