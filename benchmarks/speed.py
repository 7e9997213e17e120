"""Headrace beside vLLM driven by hand, and beside the usual ways, on real models."""

import argparse
import json
import statistics
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks import checks, contenders, report
from benchmarks.harness import machine
from benchmarks.workloads import CORE, WORKLOADS
from headrace.base.settings import ModelSettings
from headrace.workers.engines import tuning

_POOLING = ("embed", "classify", "rerank")
ENGINES = ("feather", *(f"feather-{kind}" for kind in _POOLING), "chat", *_POOLING, "small-cache")
_METHODS = {"expert": "expert", "file-order": "file_order", "llm-loop": "loop"}
# vLLM shares a prefix in whole blocks, so the smallest that it allows serves it best.
_SMALLEST_BLOCK = 32 if contenders.ON_CPU else 16


def race(runners, rows, rounds):
    """Run the contenders in turn, each round in the opposite order, and check what each gives."""
    seconds, outputs = {name: [] for name in runners}, {}
    for round_number in range(rounds):
        for name in list(runners)[:: -1 if round_number % 2 else 1]:
            took, outputs[name] = runners[name](rows)
            seconds[name].append(round(took, 3))
            print(f"  {name}: {took:.2f} s", flush=True)
    reference = outputs["expert" if "expert" in runners else "headrace"]
    return {
        name: {
            "rows": len(rows),
            "seconds": seconds[name],
            "agreement": checks.agreement(outputs[name], reference, rows),
            "valid": checks.valid_share(outputs[name], rows),
            "commonest_answer": checks.commonest_share(outputs[name]),
            "computed_tokens": sum(output.get("computed", 0) for output in outputs[name]),
            "written_tokens": sum(output.get("written", 0) for output in outputs[name]),
        }
        for name in runners
    }


def warm(runner, rows):
    runner([{**row, "max_tokens": min(row["max_tokens"], 4)} if "messages" in row else row for row in rows[:8]])


def engine_options(args, engine, log):
    pooling = {"embed": args.embedding_model, "classify": args.classifier, "rerank": args.reranker}
    source = pooling.get(engine.removeprefix("feather-"))
    settings = {} if source else {"max_model_len": 2048}
    source = source or args.model
    if engine == "small-cache":
        settings["kv_cache_memory_bytes"] = args.small_cache_mib * 2**20
    if engine.startswith("feather"):
        source = contenders.featherweight(source, log)
    return tuning.engine_options(ModelSettings(source=source, vllm=settings | args.vllm), contenders.ON_CPU)


def publish(args, results, name, runners, rows):
    print(name, flush=True)
    results["workloads"][name] = race(runners, rows, args.rounds)
    profiles = runners["headrace"].profiles[-args.rounds :]
    results["profiles"][name] = {key: statistics.median(each[key] for each in profiles) for key in profiles[0]}
    report.save(results, args.output)


def run_engine(args, engine, workloads, usual, results, log):
    options = engine_options(args, engine, log)
    by_hand = {"block_size": _SMALLEST_BLOCK, **options}
    with ExitStack() as stack:
        ours = stack.enter_context(contenders.headrace(options))
        results["cold_start_seconds"][engine] = round(ours.cold_start, 1)
        offline = stack.enter_context(contenders.by_hand("Offline", by_hand, log))
        runners = {"headrace": ours, **{name: partial(offline, method) for name, method in _METHODS.items()}}
        for name, kind, method in (
            ("run-batch", "RunBatch", "run_batch"),
            ("sentence-transformers", "SentenceTransformers", "encode"),
        ):
            if any(name in workload.contenders for workload in workloads.values()):
                runners[name] = partial(stack.enter_context(contenders.by_hand(kind, by_hand, log)), method)
        # Every contender has loaded before any is timed.
        for workload in workloads.values():
            for contender in workload.contenders:
                warm(runners[contender], workload.rows)
        for name, workload in workloads.items():
            if "messages" in workload.rows[0]:
                results["least_tokens"][name] = sum(offline("least_tokens", workload.rows)[1])
            racing = {contender: runners[contender] for contender in workload.contenders}
            publish(args, results, name, racing, workload.rows)
        if usual:
            run_usual_ways(args, by_hand, ours, offline, results, log)
    if "xquad-shuffled" in workloads and len(contenders.GPUS) != 1:
        with contenders.headrace(options, workers=2) as pair:
            results["two_worker_tokens"] = sum(row["computed"] for row in pair(workloads["xquad-shuffled"].rows)[1])


def run_usual_ways(args, options, ours, offline, results, log):
    rows = WORKLOADS["self-instruct"](args.data, args.scale).rows
    subset = rows[:: len(rows) // args.subset][: args.subset]

    def run(name, runners, some):
        runners = {"headrace": ours, **runners}
        for runner in runners.values():
            warm(runner, subset)
        publish(args, results, name, runners, some)

    with ExitStack() as stack:
        serve = stack.enter_context(contenders.served(options, log))
        run("usual-ways", {"serve-concurrent": partial(serve, 256)}, rows)
        transformers, onnx = (
            stack.enter_context(contenders.by_hand(kind, options, log)) for kind in ("Transformers", "Onnx")
        )
        # On a CPU, vLLM's own default is a cache of nearly all the memory, which this machine's other contenders hold.
        bare = {key: options[key] for key in ("model", "kv_cache_memory_bytes") if key in options}
        untuned = stack.enter_context(contenders.by_hand("Offline", bare, log, tuned=False))
        slow = {
            "serve-one-at-a-time": partial(serve, 1),
            "llm-loop": partial(offline, "loop"),
            "transformers-loop": partial(transformers, "loop"),
            "transformers-padded": partial(transformers, "padded"),
            "onnx-batches": partial(onnx, "batches"),
            "no-settings": partial(untuned, "file_order"),
        }
        run("usual-ways-subset", slow, subset)


def add_engine_arguments(parser):
    parser.add_argument("--data", type=Path, required=True, help="the folder that docs/benchmarks.md describes")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--embedding-model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--classifier", default="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    parser.add_argument("--reranker", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    parser.add_argument("--vllm", type=json.loads, default={}, help="more settings for every engine, as JSON")
    parser.add_argument("--scale", type=int, default=1 if contenders.ON_CPU else 50, help="multiplies the rows")
    parser.add_argument("--small-cache-mib", type=int, default=96 if contenders.ON_CPU else 1024)
    parser.add_argument("--rounds", type=int, default=3)


def main():
    names = [*WORKLOADS, "usual-ways"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"core (the default), all, or any of: {', '.join(names)}")
    add_engine_arguments(parser)
    parser.add_argument("--subset", type=int, default=8, help="the rows given to the slow ways")
    parser.add_argument("--output", type=Path, default=Path("build/speed"), help="a run adds to what is there")
    args = parser.parse_args()
    sets = {"core": CORE, "all": names}
    chosen = [name for asked in args.workloads or ["core"] for name in sets.get(asked, [asked])]
    args.output.mkdir(parents=True, exist_ok=True)
    saved = args.output / "speed.json"
    results = {"workloads": {}, "profiles": {}, "least_tokens": {}, "cold_start_seconds": {}}
    if saved.exists():
        results |= json.loads(saved.read_text())
    results["machine"] = machine()
    workloads = {name: WORKLOADS[name](args.data, args.scale) for name in chosen if name != "usual-ways"}
    with contenders.log_file(args.output) as log:
        for engine in ENGINES:
            own = {name: workload for name, workload in workloads.items() if workload.engine == engine}
            usual = engine == "chat" and "usual-ways" in chosen
            if own or usual:
                run_engine(args, engine, own, usual, results, log)
    print(report.save(results, args.output))


if __name__ == "__main__":
    main()
