"""The product's vLLM engine, with one addition: it empties its prefix cache when asked, between runs."""

import asyncio
import os
import threading
from pathlib import Path

from headrace.workers.engines.vllm.engine import VllmEngine


class Clearable(VllmEngine):
    async def start(self):
        pinned = await super().start()
        loop = asyncio.get_running_loop()
        pipe = Path(self._settings.scratch_dir, f"clear-{os.getpid()}")
        os.mkfifo(pipe)

        def clear_on_request():
            while True:
                pipe.read_text()
                cleared = asyncio.run_coroutine_threadsafe(self._llm.reset_prefix_cache(), loop).result()
                pipe.write_text(str(cleared))

        threading.Thread(target=clear_on_request, daemon=True).start()
        return pinned
