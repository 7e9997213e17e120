"""A cold start, beside that of vLLM's `LLM` alone. The model is already downloaded."""

import argparse
import json
import statistics
import time

from benchmarks import contenders
from benchmarks.harness import machine
from headrace.base.settings import ModelSettings
from headrace.workers.engines import tuning


def by_headrace(options, log):
    with contenders.headrace(options) as ours:
        return {"headrace": ours.cold_start, "worker": ours.worker_start}


def by_llm(options, log):
    began = time.perf_counter()
    with contenders.by_hand("Offline", options, log) as plain:
        plain.wait()
        return {"llm": time.perf_counter() - began}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    options = tuning.engine_options(ModelSettings(source=args.model, vllm={"max_model_len": 2048}), contenders.ON_CPU)
    print(machine(), flush=True)
    rounds = []
    with contenders.log_file() as log:
        for number in range(args.rounds):
            ways = (by_headrace, by_llm)[:: -1 if number % 2 else 1]
            rounds.append({name: round(took, 1) for way in ways for name, took in way(options, log).items()})
            print(json.dumps(rounds[-1]), flush=True)
    for name in ("headrace", "worker"):
        ratios = [each[name] / each["llm"] for each in rounds]
        print(f"{name} over llm: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
