"""What `agreement` saves, and whether it keeps its promise: with a stand-in model, a real one, and beside LOTUS."""

import argparse
import csv
import json
import math
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import clients, knowing
from benchmarks.cascade_draws import TABLES, many_draws
from benchmarks.harness import machine, service
from benchmarks.label_descriptions import CLINC_DOMAINS
from tests.support.cluster import HEADRACE
from tests.support.real import MINILM

DATASETS = {"clinc": ("clinc150/queries.csv", "domain"), "banking": ("banking77/train.csv", "category")}
TARGETS = (0.9, 0.95)
# Each claim is true of the rows of these domains of CLINC150.
CLAIMS = {
    "{text} is about travel": ("travel",),
    "{text} is about banking or credit cards": ("banking", "credit_cards"),
}


def read(args, name):
    path, column = DATASETS[name]
    with (args.data / path).open(newline="") as file:
        return [(row["text"], row[column]) for row in csv.DictReader(file)]


def vectors_of(args, name):
    """MiniLM's, from an embedding job. They are kept for the next run."""
    saved = args.output / f"{name}.npy"
    if not saved.exists():
        with service({"minilm": {"source": MINILM}}) as cluster:
            cluster.worker("minilm")
            table = pa.table({"text": [text for text, _ in read(args, name)]})
            found = cluster.client.run(table, model="minilm", task="embed", prompt="{{ text }}", progress=False)
        np.save(saved, np.array(found["output"].to_pylist(), np.float32))
    return np.load(saved)


def numbered(labels):
    return np.unique(labels, return_inverse=True)[1]


def share_alike(these, those):
    return round(float(np.mean([one == other for one, other in zip(these, those, strict=True)])), 4)


def stand_in(args):
    """The whole service, with MiniLM on vLLM."""
    labels = dict(read(args, "clinc"))
    saved = args.output.absolute() / "labels.json"
    saved.write_text(json.dumps(labels))
    models = {"knowing": {"engine": knowing.NAME, "options": {"labels": str(saved)}}, "minilm": {"source": MINILM}}
    asked = {"model": "knowing", "prompt": "{{ text }}", "choices": sorted(set(labels.values())), "progress": False}
    with service(models) as cluster:
        for name in models:
            cluster.worker(name)
        for target in TARGETS:
            agreement = {"target": target, "proxy": "minilm"}
            found = cluster.client.run(pa.table({"text": list(labels)}), agreement=agreement, **asked)
            calls = found["model"].to_pylist().count("knowing")
            # The fake engine counts ten tokens for each request that reaches it.
            assert cluster.client.last_job.raw["usage"]["input_tokens"] == 10 * calls
            figures = {"rows": len(labels), "calls": calls, "fewer_calls": round(len(labels) / calls, 1)}
            yield target, figures | {"agreement": share_alike(found["output"].to_pylist(), labels.values())}


def seeds(args):
    for name in DATASETS:
        vectors, labels = vectors_of(args, name), numbered([label for _, label in read(args, name)])
        for table in TABLES:
            for target in TARGETS:
                yield f"{name} {table} {target}", many_draws(vectors, labels, target, table, args.seeds)


def timed_run(args, name, *flags):
    """`headrace run` on a private service, from the command's start to its end."""
    saved = args.output / f"real-{name}.parquet"
    command = [*HEADRACE, "run", args.output / "real.csv", "-m", args.model, "-o", saved, "--json", *flags]
    command += ["--prompt", "What is this request about? {{ text }}", "--choices", json.dumps(CLINC_DOMAINS)]
    began = time.perf_counter()
    job = json.loads(subprocess.run([*command, "--gold", "domain"], check=True, stdout=subprocess.PIPE).stdout)
    figures = {"seconds": round(time.perf_counter() - began), "accuracy": round(job["score"]["accuracy"], 4)}
    return job, figures, pq.read_table(saved)["output"].to_pylist()


def real(args):
    rows = read(args, "clinc")
    drawn = random.Random(0).sample([n for n, (_, label) in enumerate(rows) if label in CLINC_DOMAINS], args.rows)
    with (args.output / "real.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "domain"), *(rows[n] for n in drawn)])
    job, with_proxy, outputs = timed_run(args, "cascade", "--agreement", "0.9", "--proxy", MINILM)
    yield "with a proxy", with_proxy | job["agreement"]
    _, plain, models_own = timed_run(args, "plain")
    yield "plain", plain | {"true_agreement": share_alike(outputs, models_own)}
    for target in (0.8, *TARGETS):
        found = many_draws(vectors_of(args, "clinc")[drawn], numbered(models_own), target, seeds=args.seeds)
        yield f"the model's labels, {target}", found


def lotus(args):
    rows, vectors = read(args, "clinc"), vectors_of(args, "clinc")
    tasks = {claim: {text: label in domains for text, label in rows} for claim, domains in CLAIMS.items()}
    python, script = (
        clients.environment("lotus") / "python",
        Path(__file__).with_name("client_scripts") / "use_lotus.py",
    )
    offline = {"HF_HUB_OFFLINE": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "TQDM_DISABLE": "1"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rows.json").write_text(json.dumps(tasks))
        command = [python, script, "rows.json", MINILM]
        done = subprocess.run(command, cwd=folder, env=os.environ | offline, check=True, stdout=subprocess.PIPE)
    for claim, runs in json.loads(done.stdout.splitlines()[-1]).items():
        labels = numbered([label in CLAIMS[claim] for _, label in rows])
        for name, theirs in runs.items():
            # Headrace must certify what LOTUS reached on average.
            target = min(math.ceil(theirs["agreement"] * 1000), 999) / 1000
            ours = many_draws(vectors, labels, target, seeds=20)
            yield f"{claim}, {name}", {"lotus": theirs, "target": target, "headrace": ours}


def main():
    cases = {"stand-in": stand_in, "seeds": seeds, "real": real, "lotus": lotus}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(cases)}")
    parser.add_argument("--data", type=Path, required=True, help="the folder that docs/benchmarks.md describes")
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="the real model")
    parser.add_argument("--rows", type=int, default=6000, help="the real model's rows")
    parser.add_argument("--output", type=Path, default=Path("build/cascade"))
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    print(machine(), flush=True)
    for name in args.cases or cases:
        for title, figures in cases[name](args):
            print(f"{name}, {title}:", json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
