"""A fake engine whose profile is its vLLM options, and which may have too few Mamba blocks for its batch."""

from headrace.base.errors import EngineDead
from tests.support.fake_engine import FakeEngine

NAME = "tests.support.echo_engine:EchoEngine"


class EchoEngine(FakeEngine):
    async def start(self):
        rows, blocks = self.models[self.name].vllm.get("max_num_seqs", 256), self.options.get("blocks", 256)
        if rows > blocks:
            raise EngineDead(f"ValueError: max_num_seqs ({rows}) exceeds available Mamba cache blocks ({blocks}).")
        return await super().start()

    def profile(self):
        return {name: repr(value) for name, value in self.models[self.name].vllm.items()}
