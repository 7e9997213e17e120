"""A stand-in for a model that knows every row's label. Its option `labels` names a JSON file of text to label."""

import json
from pathlib import Path

from tests.support.fake_engine import FakeEngine

NAME = "benchmarks.knowing:Knowing"


class Knowing(FakeEngine):
    async def start(self):
        self.labels = json.loads(Path(self.options["labels"]).read_text())
        return await super().start()

    def reply(self, endpoint, body, prompt):
        return super().reply(endpoint, body, f"SAY {self.labels[prompt]}")
