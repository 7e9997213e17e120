"""Runs every case, and prints what happened as one line of JSON. Importing vLLM is most of the time."""

import json
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

from vllm import SamplingParams

from headrace.workers.engines.vllm.shortcuts.prefixes import MARK, groups, scheduler, sources
from headrace.workers.engines.vllm.shortcuts.prefixes.copying import takes_part
from headrace.workers.engines.vllm.shortcuts.prefixes.groups import parent_of
from headrace.workers.engines.vllm.shortcuts.prefixes.installing import Probe
from tests.support.prefixes import layouts, workloads
from tests.support.prefixes.budgeting import budgets
from tests.support.prefixes.driver import Engine, Row, Run
from tests.support.prefixes.pinning import by_pinning
from tests.support.prefixes.refusals import refusals
from tests.support.prefixes.runner import WrongSlot


def _beside_stock(engine, rows):
    return {"ours": Run(engine, rows).finish(), "stock": Run(engine, rows, stock=True).finish()}


def _cramped(overlapped, size, layout=layouts.PLAIN):
    blocks = sum(400 // (size * group.scale) for group in layout)
    return Engine(overlapped, size, blocks, max_num_seqs=12, step_tokens=70, in_flight=30, groups=layout)


def pressure(overlapped):
    runs = []
    shapes = [(size, layouts.PLAIN) for size in (8, 16, 32, 64)] + [(16, each) for each in layouts.WINDOWED.values()]
    for seed, shape in enumerate(shapes):
        engine = replace(_cramped(overlapped, *shape), aborts=0.02, resets=0.01)
        runs.append(Run(engine, workloads.tangle(seed)).finish())
    return runs


def sessions(overlapped):
    """Each cache has just the room that its sessions may need, as the label decoder ensures."""
    runs = []
    for seed, size in enumerate([8, 32, 64]):
        rows = workloads.tangled_sessions(seed)
        longest = max(len(row.prompt) + sum(len(turn) + 1 for turn in row.turns) for row in rows)
        engine = Engine(overlapped, size, blocks=1 + 3 * -(-longest // size), step_tokens=70, in_flight=3, aborts=0.02)
        runs.append(Run(engine, rows).finish())
    return runs


def savings(overlapped):
    cases = {
        "labels-16": (Engine(overlapped, 16), workloads.labelling(140)),
        "labels-32": (Engine(overlapped, 32), workloads.labelling(145)),
        "labels-64": (Engine(overlapped, 64), workloads.labelling(190)),
        "short": (Engine(overlapped), workloads.short_prompts()),
        "articles": (Engine(overlapped, blocks=128), workloads.articles()),
        "labels-gemma-4": (Engine(overlapped, 64, groups=layouts.GEMMA_4), workloads.labelling(240)),
        "articles-gpt-oss": (Engine(overlapped, 64, blocks=256, groups=layouts.GPT_OSS), workloads.articles()),
    }
    return {name: _beside_stock(*case) | {"fewest": workloads.fewest_tokens(case[1])} for name, case in cases.items()}


def as_stock(overlapped):
    return {
        "unmarked": _beside_stock(_cramped(overlapped, 16), workloads.tangle(0, marked=0)),
        **{
            name: _beside_stock(Engine(overlapped, 16, groups=layout), workloads.short_prompts()[:40])
            for name, layout in layouts.UNSUITABLE.items()
        },
    }


def edges(overlapped):
    text, alone = list(range(100, 164)), Engine(overlapped, in_flight=1)
    fork = [*text[:41], 1, 2, 3]
    many = [Row([*text[:20], n]) for n in range(40)]
    cases = {
        "one at a time": (alone, [Row(text[:45]), Row(fork), Row(fork), Row(fork, marked=False), Row([*text[:9], 1])]),
        "whole blocks": (alone, [Row(text), Row(text)]),
        "prompt logprobs": (alone, [Row(text), Row(fork, prompt_logprobs=1)]),
        "no spare block": (replace(alone, blocks=3), [Row(text[:45]), Row(fork)]),
        "small gain": (Engine(overlapped), many[:2]),
        "large gain": (Engine(overlapped), many),
        "late gain": (Engine(overlapped), [Row([n, n]) for n in range(40)] + many),
        "gain of a fifteenth": (Engine(overlapped), [Row(text[:2] + [n] * 28) for n in range(40)]),
        "long leader": (Engine(overlapped, step_tokens=50), [Row([*text[:62], n]) for n in range(9)]),
        "huge blocks": (Engine(overlapped, block_bytes=2**25), many),
    }
    return {name: Run(*case).finish() for name, case in cases.items()}


def sabotage():
    """Whether the runner notices each fault."""

    def one_too_many(entries, text):
        shared, block = sources.nearest(entries, text)
        return shared + (0 < shared < len(text) // sources.TOKEN_BYTES), block

    def only_by_first_group(index, block, forget=sources.PrefixSources.forget):
        if block in index.blocks and index.blocks[block][1][1][0] == block:
            forget(index, block)

    faults = {
        "a reused block is still copied": (groups.Groups, "reused", lambda *_: None),
        "a source outlives its window's block": (sources.PrefixSources, "forget", only_by_first_group),
        "a token too many": (groups, "nearest", one_too_many),
        "salts and adapters are ignored": (groups, "parent_of", lambda row, n: n and parent_of(row, n)),
        "media and embeddings are ignored": (scheduler, "takes_part", lambda _: True),
    }
    noticed = dict.fromkeys(faults, True)
    for name, fault in faults.items():
        with mock.patch.object(*fault), suppress(WrongSlot):
            Run(_cramped(True, 16, layouts.WINDOWED["mixed"]), workloads.tangle(0)).finish()
            noticed[name] = False
    return noticed


def media():
    """Whether a row takes part without an image, and with one."""
    row = {"sampling_params": SamplingParams(extra_args=dict(MARK)), "prompt_embeds": None}
    return [takes_part(SimpleNamespace(**row, mm_features=features)) for features in ([], ["an image"])]


def agreement():
    """Whether the probe accepts rounding, swapped unlikely tokens, a moved favourite and a moved second choice."""

    def reply(**logprobs):
        return {"choices": [{"logprobs": {"top_logprobs": [logprobs]}}]}

    others = [reply(a=-0.02, b=-5.3), reply(a=-0.01, c=-5.1), reply(a=-0.5, b=-5), reply(a=-0.1, b=-2.5)]
    return [Probe.agrees(None, other, reply(a=-0.01, b=-5)) for other in others]


if __name__ == "__main__":
    parts = [pressure, sessions, savings, as_stock, edges, budgets]
    report = {mode: {part.__name__: part(mode == "async") for part in parts} for mode in ("sync", "async")}
    report |= {"sabotage": sabotage(), "refusals": refusals(), "media": media(), "pinning": by_pinning()}
    report["agreement"] = agreement()
    print(json.dumps(report))
