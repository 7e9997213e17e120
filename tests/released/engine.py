"""An engine as a user of the first release wrote it. It changes only by the steps in CHANGELOG.md."""

import asyncio
import base64
import json
import struct

from headrace.base.errors import EngineDead
from headrace.base.settings import Settings
from headrace.jobs.endpoints import EMBEDDINGS, Body
from headrace.jobs.records import Reply
from headrace.workers.engines.protocol import Engine, Progress, refusal


class Echo(Engine):
    """Answers with its `era` and the prompt. In the era `then`, it refuses REFUSE and never answers HOLD."""

    def __init__(self, name: str, settings: Settings):
        self.era = settings.models[name].options["era"]
        self.state = Progress(capacity=64)

    def progress(self):
        return self.state

    async def start(self):
        return {"revision": "one", "sampling_defaults": {}}

    async def stop(self):
        self.state.dead = True

    async def answer(self, endpoint: str, body: Body):
        if self.state.dead:
            raise EngineDead("It was stopped.")
        self.state.steps += 1
        prompt = body["input"] if endpoint == EMBEDDINGS else body["messages"][-1]["content"]
        if self.era == "then" and "HOLD" in prompt:
            await asyncio.Event().wait()
        if self.era == "then" and "REFUSE" in prompt:
            return refusal(400, "It is refused.", "messages")
        reply = self.vector(prompt) if endpoint == EMBEDDINGS else self.text(prompt, body)
        return Reply(200, json.dumps(reply).encode())

    def vector(self, prompt):
        numbers = struct.pack("<3f", len(prompt), 0.1, self.era == "now")
        return {"data": [{"embedding": base64.b64encode(numbers).decode()}], "usage": {"prompt_tokens": 5}}

    def text(self, prompt, body):
        content = json.dumps({"era": self.era, "prompt": prompt})
        choice = {"message": {"content": content}, "finish_reason": "length" if "LONG" in prompt else "stop"}
        return {"choices": [choice] * body.get("n", 1), "usage": {"prompt_tokens": 5, "completion_tokens": 2}}
