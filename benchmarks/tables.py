"""Table jobs on real models: what confidence costs and whether it is right, and how well a preview predicts."""

import argparse
import json
import statistics
import sys
import time
from itertools import groupby

from benchmarks import contenders
from benchmarks.harness import machine
from benchmarks.speed import add_engine_arguments, engine_options
from benchmarks.workloads import CORE, WORKLOADS
from tests.api.routes.test_jobs import results
from tests.support.batches import jsonl
from tests.support.real import label_odds

_WEIGHED = {"labels": {}, "confidence": {"confidence": True}, "scores": {"scores": True}}
_CHECKED_ROWS = 4
_TRIAL_SHARE = 4
# A table has one cap for every row, so these rows write until they stop, or come to this.
_OWN_LENGTHS_CAP = 64


def as_job(cluster, rows):
    """A workload as a table. It takes the first row's settings."""
    first = rows[0]
    if "table" in first:
        texts = jsonl({"text": row["table"][0]} for row in rows)
        return {"input": cluster.upload(texts), "model": "model", **first["table"][1]}
    if "input" in first:
        asked = {
            "task": first.get("task", "embed"),
            "prompt": "{{ input }}",
            "query": "query" in first and "{{ query }}",
        }
    else:
        constraint = first.get("structured_outputs", {})
        params = {name: value for name, value in first.items() if name not in ("messages", "structured_outputs")}
        if len({row["max_tokens"] for row in rows}) > 1:
            params = {"temperature": 0, "max_tokens": _OWN_LENGTHS_CAP}
        asked = {"messages": "messages", "params": params}
        asked |= {"choices": constraint.get("choice"), "schema": constraint.get("json")}
    table = jsonl({name: row[name] for name in ("input", "query", "messages") if name in row} for row in rows)
    given = {name: value for name, value in asked.items() if value}
    # The rows name their own labels.
    return {"input": cluster.upload(table), "model": "model", "instruct": False, **given}


def timed(ours, spec):
    """The job, and the seconds from its creation until it had ended."""
    ours.clear_caches()
    cluster, began = ours.cluster, time.time()
    job = cluster.client.wait(cluster.client.create_job(**spec).id)
    assert (job.status, job.request_counts.failed) == ("completed", 0), job
    return job, cluster.db.one("SELECT ended_at FROM jobs WHERE id = :id", id=job.id).ended_at.timestamp() - began


def confidence(args, ours, rows):
    spec = as_job(ours.cluster, rows)
    timed(ours, spec | {"scores": True, "limit": 8})
    seconds, found = {way: [] for way in _WEIGHED}, {}
    for _ in range(args.rounds):
        for way, asked in _WEIGHED.items():
            job, took = timed(ours, spec | asked)
            seconds[way].append(took)
            found[way] = results(ours.cluster, job)
    plain, scored = found["labels"], found["scores"]
    assert all(abs(sum(row["scores"].values()) - 1) < 1e-6 for row in scored)
    some = scored[:_CHECKED_ROWS]
    source = ours.cluster.models["model"]["source"]
    shown = ours.cluster.client.preview(**spec, limit=_CHECKED_ROWS)["prompts"]
    odds = label_odds([row["messages"] for row in shown], spec["choices"], source)
    ratios = {way: sorted(a / b for a, b in zip(seconds[way], seconds["labels"], strict=True)) for way in _WEIGHED}
    return {
        "seconds": {way: round(statistics.median(each), 1) for way, each in seconds.items()},
        "over_labels": {way: [round(ratio, 2) for ratio in each] for way, each in ratios.items()},
        "same_label": statistics.fmean(a["output"] == b["output"] for a, b in zip(plain, scored, strict=True)),
        "label_has_top_score": statistics.fmean(row["confidence"] == max(row["scores"].values()) for row in scored),
        "confidence_quartiles": statistics.quantiles(row["confidence"] for row in found["confidence"]),
        "most_off_transformers": {kind: _most_off(some, wanted) for kind, wanted in odds.items()},
    }


def _most_off(rows, wanted):
    pairs = zip(rows, wanted, strict=True)
    return max(abs(row["scores"][label] - score) for row, scores in pairs for label, score in scores.items())


def forecast(args, ours, rows):
    """`unseen` goes by the workloads before it on this engine, and `tried` by a trial of its first rows too."""
    spec, client = as_job(ours.cluster, rows), ours.cluster.client
    unseen = client.preview(**spec)["estimate"]
    timed(ours, spec | {"limit": len(rows) // _TRIAL_SHARE})
    tried = client.preview(**spec)["estimate"]
    runs = [timed(ours, spec) for _ in range(args.rounds)]
    seconds = statistics.median(took for _, took in runs)
    job, _ = runs[0]
    return {
        "seconds": sorted(round(took, 1) for _, took in runs),
        "unseen_over_real": unseen["seconds"] and round(unseen["seconds"] / seconds, 2),
        "unseen_says_guess": "guess" in unseen["time_note"],
        "tried_over_real": round(tried["seconds"] / seconds, 2),
        "tokens_over_real": round(tried["input_tokens"] / job.raw["usage"]["input_tokens"], 4),
        "rows_counted": tried["rows_counted"],
    }


CASES = {
    "confidence": (confidence, ["feather-labels-table", "banking77-table"]),
    "forecast": (forecast, [*CORE, "classify", "rerank"]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("workloads", nargs="*", help="by default, all that the case has")
    add_engine_arguments(parser)
    args = parser.parse_args()
    measure, usual = CASES[args.case]
    workloads = [(name, WORKLOADS[name](args.data, args.scale)) for name in args.workloads or usual]
    print(machine(), flush=True)
    for engine, named in groupby(sorted(workloads, key=_engine), _engine):
        with contenders.headrace(engine_options(args, engine, sys.stderr)) as ours:
            for name, workload in named:
                print(name, json.dumps(measure(args, ours, workload.rows)), flush=True)


def _engine(named):
    _, workload = named
    return workload.engine


if __name__ == "__main__":
    main()
