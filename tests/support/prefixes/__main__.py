"""Runs every case, and prints what happened as one line of JSON. Importing vLLM is most of the time."""

import json
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

from vllm import SamplingParams

from headrace.workers.engines.vllm.shortcuts.prefixes import MARK, copying, scheduler, sources
from headrace.workers.engines.vllm.shortcuts.prefixes.copying import parent_of, takes_part
from tests.support.prefixes import workloads
from tests.support.prefixes.driver import Engine, Row, Run
from tests.support.prefixes.pinning import by_pinning
from tests.support.prefixes.refusals import refusals
from tests.support.prefixes.runner import WrongSlot


def _beside_stock(engine, rows):
    return {"ours": Run(engine, rows).finish(), "stock": Run(engine, rows, stock=True).finish()}


def _cramped(overlapped, size):
    return Engine(overlapped, size, blocks=400 // size, max_num_seqs=12, step_tokens=70, in_flight=30)


def pressure(overlapped):
    runs = []
    for seed, size in enumerate([8, 16, 32, 64]):
        engine = replace(_cramped(overlapped, size), aborts=0.02, resets=0.01)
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
    }
    return {name: _beside_stock(*case) | {"fewest": workloads.fewest_tokens(case[1])} for name, case in cases.items()}


def as_stock(overlapped):
    return {
        "unmarked": _beside_stock(_cramped(overlapped, 16), workloads.tangle(0, marked=0)),
        "window": _beside_stock(Engine(overlapped, 16, window=2048), workloads.short_prompts()[:40]),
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
        "long leader": (Engine(overlapped, step_tokens=50), [Row([*text[:62], n]) for n in range(9)]),
        "huge blocks": (Engine(overlapped, block_bytes=2**25), many),
    }
    return {name: Run(*case).finish() for name, case in cases.items()}


def sabotage():
    """Whether the runner notices each fault."""

    def one_too_many(entries, text):
        shared, block = sources.nearest(entries, text)
        return shared + (0 < shared < len(text) // sources.TOKEN_BYTES), block

    faults = {
        "a reused block is still copied": (copying.BlockCopier, "_reused", lambda *_: None),
        "a token too many": (copying, "nearest", one_too_many),
        "salts and adapters are ignored": (copying, "parent_of", lambda row, n: n and parent_of(row, n)),
        "media and embeddings are ignored": (scheduler, "takes_part", lambda _: True),
    }
    noticed = dict.fromkeys(faults, True)
    for name, fault in faults.items():
        with mock.patch.object(*fault), suppress(WrongSlot):
            Run(_cramped(True, 16), workloads.tangle(0)).finish()
            noticed[name] = False
    return noticed


def media():
    """Whether a row takes part without an image, and with one."""
    row = {"sampling_params": SamplingParams(extra_args=dict(MARK)), "prompt_embeds": None}
    return [takes_part(SimpleNamespace(**row, mm_features=features)) for features in ([], ["an image"])]


if __name__ == "__main__":
    groups = [pressure, sessions, savings, as_stock, edges]
    report = {mode: {group.__name__: group(mode == "async") for group in groups} for mode in ("sync", "async")}
    report |= {"sabotage": sabotage(), "refusals": refusals(), "media": media(), "pinning": by_pinning()}
    print(json.dumps(report))
