"""What `calibrate` and `vote` gain. The jobs are given no gold for the rows that are scored here."""

import random

from benchmarks import quality_scores
from benchmarks.quality_scores import percent
from benchmarks.report import markdown
from tests.api.routes.test_jobs import results
from tests.support.batches import jsonl

_GOLD_ROWS = 32
_SAMPLES = 5
_TEMPERATURE = 0.7


def run_job(cluster, rows, asked):
    job = cluster.client.wait(cluster.client.create_job(input=cluster.upload(jsonl(rows)), model="model", **asked))
    assert (job.status, job.request_counts.failed) == ("completed", 0), job
    return job, [row["output"] for row in results(cluster, job)]


def calibrated(cluster, task, way):
    """The gold rows are other rows of the same labels, drawn at random."""
    gold_rows = random.Random(0).sample(task.spare, max(_GOLD_ROWS, 2 * len(task.descriptions)))
    unseen = [row | {"gold": None} for row in task.rows]
    job, outputs = run_job(cluster, unseen + gold_rows, task.job() | {"gold": "gold", "calibrate": True})
    print(job.score["calibration"]["message"], flush=True)
    return {way: outputs[: len(unseen)]}


def voted(cluster, task, way):
    """Each row's first sample shows what sampling gives with no vote."""
    asked = task.job()
    params = asked.get("params", {}) | {"n": _SAMPLES, "temperature": _TEMPERATURE}
    job, outputs = run_job(cluster, task.rows, asked | {"params": params, "vote": True})
    rows = sorted(cluster.client.rows(job), key=lambda row: row["row"])
    return {"one sample": [row["response"]["body"]["choices"][0]["message"]["content"] for row in rows], way: outputs}


WAYS = {"calibrate": calibrated, "vote": voted}
_GAINS = (("calibrate", "default"), ("vote", "one sample"), ("vote", "default"))
_SHOWN = ("default", "calibrate", "one sample", "vote")


def describe(every_task, answers):
    """One model's accuracies, and the gains with their intervals, as a table in percent."""
    lines, pooled = [], {}
    for name, task in every_task.items():
        if "vote" not in task.ways:
            continue
        right = {way: task.scored(outputs)["right"] for way, outputs in answers.get(name, {}).items()}
        lines.append([f"{name} ({len(task.rows)})", *_figures(right)])
        if "calibrate" in task.ways:
            for way, rows in right.items():
                pooled[way] = pooled.get(way, []) + rows
    lines.append(["Labels, together", *_figures(pooled)])
    return markdown(["Accuracy (rows)", *_SHOWN, *(f"{ours} less {theirs}" for ours, theirs in _GAINS)], lines)


def _figures(right):
    accuracies = [f"{100 * sum(right[way]) / len(right[way]):.0f}" if way in right else "" for way in _SHOWN]
    gains = [
        percent(quality_scores.lead(right[ours], right[theirs])) if {ours, theirs} <= {*right} else ""
        for ours, theirs in _GAINS
    ]
    return [*accuracies, *gains]
