import asyncio
import threading
from dataclasses import replace

import pytest

from headrace.base.settings import ModelSettings
from tests.support import fake_engine


def with_settings(services, **changes):
    """The same connections, for a part of a worker that runs in the test's own process."""
    models = {"fake": ModelSettings(engine=fake_engine.NAME, options=changes.pop("options", {}))}
    return replace(services, settings=services.settings.model_copy(update={"models": models, **changes}))


@pytest.fixture
def loop():
    """An engine's loop, in the test's own process."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield loop

    async def cancel_the_rest():
        rest = asyncio.all_tasks() - {asyncio.current_task()}
        for task in rest:
            task.cancel()
        await asyncio.gather(*rest, return_exceptions=True)

    asyncio.run_coroutine_threadsafe(cancel_the_rest(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
