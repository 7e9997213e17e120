"""Loads a model as a worker would, answers some rows by the shortcuts and the usual way, and prints all as JSON.

Its argument is a JSON file of `model`, which is the model's settings, `rows` by name, the names of the rows whose
`prompts` to show, and some `tools` with a call that is `written` as the model would write it.
"""

import asyncio
import json
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

import torch
from vllm.entrypoints.openai.parser.harmony_utils import get_encoding
from vllm.model_executor.model_loader import dummy_loader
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
_RANDOM = torch.Generator().manual_seed(0)


async def answer(engine, way, row):
    body = {"model": "tiny", **row}
    endpoint = body.pop("endpoint", CHAT)
    engine.apply_terms(endpoint, body, JobTerms(is_table=not body.pop("is_batch", False), prompt_time=JOB_TIME))
    return json.loads((await way.answer(endpoint, body)).body)


async def prompt_of(engine, row):
    body = {"model": "tiny", **row}
    engine.apply_terms(CHAT, body, JobTerms(True, JOB_TIME))
    serving = engine._serving
    tokens = await serving.prompt(CHAT, body)
    return (get_encoding() if serving.state.online_renderer.use_harmony else serving.tokenizer).decode(tokens)


def tool_calls(serving, asked):
    """What the parser that was picked makes of a call, which no model with dummy weights would write."""
    if not asked.get("written"):
        return None
    request = serving.request(CHAT, {"messages": [], "tools": asked["tools"]})
    parser = serving.state.online_renderer.parser(serving.tokenizer, request.tools)
    is_harmony = serving.state.online_renderer.use_harmony
    tokens = get_encoding().encode(asked["written"], allowed_special="all") if is_harmony else ()
    *_, calls = parser.parse(asked["written"], request, True, tokens)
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
        "pin": json.loads(loaded.pin),
        "profile": loaded.models["tiny"]["profile"],
        "shortcuts": shortcuts.standings,
        "replies": dict(zip(rows, quick, strict=True)),
        "usual": dict(zip(taken, usual, strict=True)),
        "prompts": {name: await prompt_of(engine, rows[name]) for name in asked["prompts"]},
        "tool_calls": tool_calls(engine._serving, asked),
    }


class OlderKernel:
    """A later vLLM runs on the CPU engine's kernels, which lack its last arguments, for checkpoints of a state."""

    def __init__(self, kernel, arguments):
        self._kernel = kernel
        self._arguments = arguments

    def __call__(self, *given):
        assert len(given) == self._arguments or given[self._arguments] is None
        return self._kernel(*given[: self._arguments])

    def __getattr__(self, name):
        return getattr(self._kernel, name)


@torch.no_grad()
def fill(weight, **_):
    """With vLLM's own dummy weights, an answer would hardly depend on its prompt."""
    if weight.is_floating_point() and weight.dim() > 1:
        weight.normal_(std=3 / weight.shape[-1] ** 0.5, generator=_RANDOM)
    else:
        # Mamba's decay must be negative, and a norm's sign does not matter.
        weight.fill_(-0.6)


def prepare_vllm():
    # vLLM would inspect each new architecture in a process that imports everything again, to keep a GPU unopened.
    registry._run_in_subprocess = lambda inspect: inspect()
    dummy_loader.initialize_single_dummy_weight = fill
    for name, count in (("chunk_gated_delta_rule_cpu", 12), ("mamba_chunk_scan_fwd_cpu", 10)):
        setattr(torch.ops._C, name, OlderKernel(getattr(torch.ops._C, name), count))


if __name__ == "__main__":
    VllmEngine.warm_up()
    prepare_vllm()
    VllmEngine.get_ready(as_engines_process)
    try:
        found = asyncio.new_event_loop().run_until_complete(main(json.loads(Path(sys.argv[1]).read_text())))
    finally:
        kill_children()
    print("\n" + json.dumps(found), flush=True)
    os._exit(0)
