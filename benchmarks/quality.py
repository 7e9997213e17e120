"""How often a table job is right: by default, with more help, with less, and beside a careful prompt on plain vLLM."""

import argparse
import json
import statistics
from pathlib import Path

from benchmarks import contenders, quality_forms, quality_gains, quality_scores
from benchmarks.harness import machine
from benchmarks.quality_scores import percent
from benchmarks.quality_tasks import Labelling, tasks
from benchmarks.report import markdown
from headrace.base.settings import ModelSettings
from headrace.workers.engines import tuning
from tests.support.batches import jsonl

MODELS = ["HuggingFaceTB/SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM3-3B"]
WAYS = ["default", "no-instruct", "descriptions", "examples", "careful"]
_OTHER_WAYS = quality_gains.WAYS | {"grammar": quality_forms.by_grammar}
EVERY_WAY = [*WAYS, *_OTHER_WAYS]
# Tasks with no more labels than this are also scored together.
_FEW_LABELS = 8


def by_headrace(cluster, task, way):
    asked = task.job()
    if way == "no-instruct":
        asked["instruct"] = False
    elif way == "descriptions":
        asked |= task.described()
    elif way == "examples":
        rows, limit = task.examples()
        asked["examples"] = {"input": cluster.upload(jsonl(rows)), "answer": "gold", "limit": limit}
    _, outputs = quality_gains.run_job(cluster, task.rows, asked)
    return {way: outputs}


def run_model(model, chosen, args, record, log):
    """The two engines run one after the other, since a small machine cannot hold both."""
    # In float32, the default cache of a small machine cannot hold one row of this length.
    settings = {"max_model_len": 8192} | ({"kv_cache_memory_bytes": 3300 * 2**20} if contenders.ON_CPU else {})
    options = tuning.engine_options(ModelSettings(source=model, vllm=settings), contenders.ON_CPU)
    if ways := [way for way in args.ways if way != "careful"]:
        with contenders.headrace(options) as ours:
            for way in ways:
                for name, task in chosen.items():
                    if way in task.ways:
                        run = _OTHER_WAYS.get(way, by_headrace)
                        for shown, outputs in run(ours.cluster, task, way).items():
                            record(model, name, shown, outputs)
    if "careful" in args.ways:
        with contenders.by_hand("Offline", options, log) as plain:
            for name, task in chosen.items():
                if "careful" in task.ways:
                    _, outputs = plain("expert", list(map(task.careful, task.rows)))
                    record(model, name, "careful", [output["text"] for output in outputs])


def _lead(right):
    return (
        percent(quality_scores.lead(right["default"], right["careful"])) if {"default", "careful"} <= {*right} else ""
    )


def describe(every_task, answers):
    """One model's accuracy and F1, as two tables in percent."""
    accuracy, f1, few = [], [], {}
    for name, task in every_task.items():
        if "careful" not in task.ways:
            continue
        scores = {way: task.scored(outputs) for way, outputs in answers.get(name, {}).items()}
        right = {way: score["right"] for way, score in scores.items()}
        title = f"{name} ({len(task.rows)})"
        commonest = scores.get("default", {}).get("commonest")
        accuracy.append([title, *_accuracies(right), _lead(right), f"{100 * commonest:.0f}" if commonest else ""])
        f1.append([title, *(percent(scores[way]["f1"]) if way in scores else "" for way in WAYS)])
        if isinstance(task, Labelling) and len(task.descriptions) <= _FEW_LABELS:
            for way, rows in right.items():
                few[way] = few.get(way, []) + rows
    accuracy.append([f"Up to {_FEW_LABELS} labels, together", *_accuracies(few), _lead(few), ""])
    head = ["Accuracy (rows)", *WAYS, "default less careful", "default's commonest answer"]
    return f"{markdown(head, accuracy)}\n\n{markdown(['F1 (rows)', *WAYS], f1)}"


def _accuracies(right):
    return [percent(quality_scores.accuracy(right[way])) if way in right else "" for way in WAYS]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help="by default, all")
    parser.add_argument("--data", type=Path, required=True, help="the folder that docs/benchmarks.md describes")
    parser.add_argument("--models", nargs="*", default=MODELS)
    parser.add_argument("--ways", nargs="*", default=EVERY_WAY, choices=EVERY_WAY)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the rows")
    parser.add_argument("--output", type=Path, default=Path("build/quality"), help="a run adds to what is there")
    args = parser.parse_args()
    every_task = tasks(args.data, args.scale)
    args.output.mkdir(parents=True, exist_ok=True)
    saved = args.output / f"answers-{args.scale}.json"
    answers = json.loads(saved.read_text()) if saved.exists() else {}

    def record(model, name, way, outputs):
        answers.setdefault(model, {}).setdefault(name, {})[way] = outputs
        saved.write_text(json.dumps(answers))
        print(f"{model} {name} {way}: {statistics.fmean(every_task[name].scored(outputs)['right']):.0%}", flush=True)

    print(machine(), flush=True)
    with contenders.log_file(args.output) as log:
        for model in args.models:
            run_model(model, {name: every_task[name] for name in args.tasks or every_task}, args, record, log)
    for model, own in answers.items():
        tables = (each(every_task, own) for each in (describe, quality_gains.describe, quality_forms.describe))
        print("", model, *tables, sep="\n\n")


if __name__ == "__main__":
    main()
