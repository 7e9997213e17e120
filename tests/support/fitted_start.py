"""`python -m tests.support.fitted_start MODEL CACHE_BYTES` loads a model, and sets only its cache.

It prints the model's context and profile, what a row past that context gets, and the flags that vLLM's parser has.
"""

import asyncio
import json
import sys

from headrace.base.settings import SHORTCUTS, Settings
from headrace.jobs.endpoints import COMPLETIONS
from headrace.workers.engines.shortcuts import Shortcuts
from headrace.workers.engines.vllm import compat
from headrace.workers.engines.vllm.engine import VllmEngine
from headrace.workers.inference.child_errors import as_engines_process
from headrace.workers.inference.loading import load


async def main(source, cache_bytes):
    settings = Settings(models={"m": {"source": source, "vllm": {"kv_cache_memory_bytes": int(cache_bytes)}}})
    loaded = await load("m", settings, Shortcuts(dict.fromkeys(SHORTCUTS, False), {}))
    info = loaded.models["m"]
    statuses = []
    for tokens in (info["context"] - 1, info["context"]):
        reply = await loaded.engine.answer(COMPLETIONS, {"model": "m", "prompt": [5] * tokens, "max_tokens": 1})
        statuses.append(reply.status)
    await loaded.engine.stop()
    flags = list(compat.make_arg_parser(compat.FlexibleArgumentParser())._option_string_actions)
    print(json.dumps({"info": info, "statuses": statuses, "flags": flags}))


if __name__ == "__main__":
    VllmEngine.get_ready(as_engines_process)
    asyncio.run(main(*sys.argv[1:]))
