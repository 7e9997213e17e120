"""What gold, calibration and voting add to a job's time, and how long a comparison takes, for `benchmarks.size`."""

import time
from functools import partial
from itertools import chain

import psutil
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import fake, peak_megabytes, service

_LABELS = ["card", "refund", "transfer", "other"]


def _said(n):
    """The model says `card` for half of the refunds, though it is less sure of those."""
    return "SURE 0.4 SAY card" if n % 8 == 1 else f"SURE 0.9{n % 10} SAY {_LABELS[n % 4]}"


def _beside_plain(prompt, plain, added, accuracy, rows, rounds):
    """The job without the `added` options and with them. Every row has gold, and is checked."""
    with service(fake(batch_size=256)) as cluster:
        source, saved, client = cluster.folder / "in.csv", cluster.folder / "out.parquet", cluster.client
        with source.open("w") as file:
            file.write("text,label\n")
            file.writelines(f"{prompt(n, 280)} {_said(n)},{_LABELS[n % 4]}\n" for n in range(rows))
        cluster.ready(cluster.worker())
        coordinator = psutil.Process(next(role for role in cluster.roles if role.name == "coordinator").child.pid)
        # Short requests make the job itself as quick as it can be, so that what is added shows most.
        asked = {"model": "fake", "prompt": "{{ text }}", "choices": _LABELS, "instruct": False, **plain}
        asked["output"] = {"format": "parquet"}
        figures, jobs = {"plain": [], "added": []}, {}
        # Every other round is in reverse, since a shared machine's speed drifts.
        turns = [("plain", {}), ("added", added)]
        for name, more in chain.from_iterable(turns[:: (-1) ** n] for n in range(rounds)):
            began, began_cpu = time.perf_counter(), sum(coordinator.cpu_times()[:2])
            jobs[name] = client.wait(client.create_job(input=source, **asked | more))
            client.download(jobs[name], saved.with_stem(name))
            seconds = time.perf_counter() - began, sum(coordinator.cpu_times()[:2]) - began_cpu
            peaks = peak_megabytes(cluster)
            figures[name].append([*(round(each, 1) for each in seconds), peaks["coordinator"], peaks["api"]])
        table = pq.read_table(saved.with_stem("added"), columns=["label", "output", "correct"])
        assert pc.equal(table["label"], table["output"]) == table["correct"]
        assert (jobs["added"].score["rows"], jobs["added"].score["accuracy"]) == (rows, accuracy)
        found = {"seconds_coordinator_cpu_seconds_coordinator_mb_api_mb": figures}
        if "calibrate" in added:
            began = time.perf_counter()
            compared = client.compare(jobs["plain"], jobs["added"])
            assert (compared["rows"], compared["fixed"], compared["broken"]) == (rows, rows // 8, 0)
            found["compare_seconds_api_mb"] = round(time.perf_counter() - began, 1), peak_megabytes(cluster)["api"]
        return found


def cases(prompt):
    """`prompt` makes a row's text."""
    gold = {"gold": "label"}
    kinds = {
        "gold": ({}, gold, 7 / 8),
        "calibrate": ({"scores": True}, gold | {"calibrate": True}, 1),
        "vote": ({"params": {"n": 3}}, gold | {"vote": True}, 7 / 8),
    }
    sizes = {"": (1_000_000, 1), "-50k": (50_000, 6)}
    return {
        name + suffix: partial(_beside_plain, prompt, *kind, *size)
        for name, kind in kinds.items()
        for suffix, size in sizes.items()
    }
