"""What gold, calibration and voting add to a job's time, and how long a comparison takes, for `benchmarks.size`."""

import time
from functools import partial

import psutil
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import fake, peak_megabytes, service

_LABELS = ["card", "refund", "transfer", "other"]
_ROUNDS = 2


def _said(n):
    """The model says `card` for half of the refunds, though it is less sure of those."""
    return "SURE 0.4 SAY card" if n % 8 == 1 else f"SURE 0.9{n % 10} SAY {_LABELS[n % 4]}"


def _beside_plain(prompt, plain, added, accuracy, rows):
    """The job without the `added` options and with them, by turns. Every row has gold, and is checked."""
    with service(fake(batch_size=256)) as cluster:
        source, saved, client = cluster.folder / "in.csv", cluster.folder / "out.parquet", cluster.client
        with source.open("w") as file:
            file.write("text,label\n")
            file.writelines(f"{prompt(n, 280)} {_said(n)},{_LABELS[n % 4]}\n" for n in range(rows))
        cluster.ready(cluster.worker())
        coordinator = psutil.Process(next(role for role in cluster.roles if role.name == "coordinator").child.pid)
        asked = {"model": "fake", "prompt": "{{ text }}", "choices": _LABELS, "output": {"format": "parquet"}} | plain
        figures, jobs = {"plain": [], "added": []}, []
        for name, more in [("plain", {}), ("added", added)] * _ROUNDS:
            began, began_cpu = time.perf_counter(), sum(coordinator.cpu_times()[:2])
            jobs.append(client.wait(client.create_job(input=source, **asked | more)))
            client.download(jobs[-1], saved)
            seconds = time.perf_counter() - began, sum(coordinator.cpu_times()[:2]) - began_cpu
            peaks = peak_megabytes(cluster)
            figures[name].append([*(round(each, 1) for each in seconds), peaks["coordinator"], peaks["api"]])
        table = pq.read_table(saved, columns=["label", "output", "correct"])
        assert pc.equal(table["label"], table["output"]) == table["correct"]
        assert (jobs[-1].score["rows"], jobs[-1].score["accuracy"]) == (rows, accuracy)
        found = {"seconds_coordinator_cpu_seconds_coordinator_mb_api_mb": figures}
        if "calibrate" in added:
            began = time.perf_counter()
            compared = client.compare(*jobs[-2:])
            assert (compared["rows"], compared["fixed"], compared["broken"]) == (rows, rows // 8, 0)
            found["compare_seconds_api_mb"] = round(time.perf_counter() - began, 1), peak_megabytes(cluster)["api"]
        return found


def cases(prompt):
    """`prompt` makes a row's text."""
    gold, million = {"gold": "label"}, partial(_beside_plain, prompt, rows=1_000_000)
    return {
        "gold": partial(million, {}, gold, 7 / 8),
        "calibrate": partial(million, {"scores": True}, gold | {"calibrate": True}, 1),
        "vote": partial(million, {"params": {"n": 3}}, gold | {"vote": True}, 7 / 8),
    }
