"""Loads a model as a worker would, answers some rows by the shortcuts and the usual way, and prints all as JSON.

Its argument is a JSON file of `model`, which is the model's settings, `rows` by name, and `written`, which is a tool
call as the model would write it.
"""

import asyncio
import json
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

from vllm.model_executor.models import registry

from headrace.base.settings import Settings
from headrace.jobs.endpoints import CHAT
from headrace.workers.engines.protocol import JobTerms
from headrace.workers.engines.shortcuts import Shortcuts
from headrace.workers.engines.vllm.engine import VllmEngine
from headrace.workers.inference.child_errors import as_engines_process
from headrace.workers.inference.loading import load
from headrace.workers.lifetime import kill_children

JOB_TIME = datetime(2020, 2, 29, 23, 59, tzinfo=UTC)


async def answer(engine, way, row):
    body = {"model": "tiny", **row}
    endpoint, is_table = body.pop("endpoint", CHAT), body.pop("is_table", True)
    engine.apply_terms(endpoint, body, JobTerms(is_table, JOB_TIME))
    return json.loads((await way.answer(endpoint, body)).body)


def tool_calls(serving, asked):
    """What the parser that was picked makes of a call, which no model with dummy weights would write."""
    if not asked.get("written"):
        return None
    request = serving.request(CHAT, {"messages": [], "tools": asked["tools"]})
    parser = serving.state.online_renderer.parser(serving.tokenizer, request.tools)
    *_, calls = parser.parse(asked["written"], request, True, serving.tokenizer.encode(asked["written"]))
    return [[call.name, json.loads(call.arguments)] for call in calls]


async def main(asked):
    settings = Settings(models={"tiny": {"engine": "tests.support.telltale:Telltale", **asked["model"]}})
    shortcuts = Shortcuts({}, {})
    loaded = await load("tiny", settings, shortcuts)
    engine, rows = loaded.engine, asked["rows"]
    quick = await asyncio.gather(*(answer(engine, shortcuts, row) for row in rows.values()))
    taken = [name for name, reply in zip(rows, quick, strict=True) if not reply.get("id", "-usual").endswith("-usual")]
    usual = await asyncio.gather(*(answer(engine, engine, rows[name]) for name in taken))
    return {
        "profile": loaded.models["tiny"]["profile"],
        "shortcuts": shortcuts.standings,
        "replies": dict(zip(rows, quick, strict=True)),
        "usual": dict(zip(taken, usual, strict=True)),
        "tool_calls": tool_calls(engine._serving, asked),
    }


if __name__ == "__main__":
    # vLLM would inspect each new architecture in a process that imports everything again, to keep a GPU unopened.
    registry._run_in_subprocess = lambda inspect: inspect()
    VllmEngine.warm_up()
    VllmEngine.get_ready(as_engines_process)
    try:
        found = asyncio.new_event_loop().run_until_complete(main(json.loads(Path(sys.argv[1]).read_text())))
    finally:
        kill_children()
    print("\n" + json.dumps(found), flush=True)
    os._exit(0)
