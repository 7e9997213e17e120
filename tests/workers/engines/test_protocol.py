"""An engine that has only the first release's four methods gets the defaults for the rest."""

import asyncio
import json

import pytest

from headrace.base.settings import Settings
from headrace.workers.engines.protocol import Progress, engine_class
from headrace.workers.engines.shortcuts import Shortcuts
from headrace.workers.inference.loading import load


class NoSubclass:
    def __init__(self, name, settings):
        super().__init__()

    def progress(self):
        return Progress(1)

    async def start(self):
        return {"revision": "one", "sampling_defaults": {}}

    async def answer(self, endpoint, body):
        raise AssertionError("It has no shortcut to probe.")

    async def stop(self):
        pass


@pytest.mark.parametrize("engine", [f"{__name__}:NoSubclass", "tests.released.engine:Echo"])
def test_an_engine_with_four_methods_loads_and_can_take_turns(engine):
    own = {"engine": engine, "options": {"era": "now"}, "default_max_tokens": 7}
    settings = Settings(models={"own": own, "tuned": {"base": "own", "adapter": "folder"}})
    engine_class(settings.models["own"]).warm_up()
    engine_class(settings.models["own"]).get_ready(pytest.fail)
    shortcuts = Shortcuts({}, {})
    loaded = asyncio.run(load("own", settings, shortcuts))
    assert loaded.pin == json.dumps({"revision": "one", "sampling_defaults": {"max_tokens": 7}})
    assert (loaded.models["own"]["kinds"], loaded.settled, shortcuts.standings) == (None, {}, {})
    assert loaded.models["tuned"]["error"] == "Its base's engine does not run adapters."
