"""The commands in the three stories of the docs, run as written."""

import csv
import io
import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.batches import jsonl
from tests.support.cluster import outside_env
from tests.support.manual import code_blocks

# It is past the manual's limit of 2,000 characters, in few tokens.
LONG_TICKET = "Some" + " misunderstanding" * 120
TICKETS = ["My card was stolen!", "Where is my refund?", 'The transfer to "Sam"\nnever arrived.', LONG_TICKET]


def follow(cluster, page, folder):
    script = "\n".join(code_blocks("sh", page))
    env = outside_env() | cluster.env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-euc", script], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_labelling(cluster, tmp_path):
    with (tmp_path / "tickets.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "Ticket text"), *((f"00{n}", text) for n, text in enumerate(TICKETS))])
    printed = follow(cluster, "labelling.md", tmp_path)
    assert "user: What is this ticket about? My card was stolen!" in printed
    assert "answers (4) were cut off" in printed and "Exit code 3" in printed
    labelled, fields = (pq.read_table(tmp_path / name) for name in ("labelled.parquet", "fields.parquet"))
    assert labelled["Ticket text"].to_pylist() == TICKETS
    assert {*labelled["output"].to_pylist(), *fields["topic"].to_pylist()} <= {"card", "refund", "transfer", "other"}
    assert (fields["urgent"].type, fields["urgent"].null_count, fields["error"].null_count) == (pa.bool_(), 0, 4)
    assert fields["truncated"].to_pylist() == [False, False, False, True]


def test_sampling(cluster, tmp_path):
    questions = ["Tom has 3 apples and buys 4. How many has he?", "Invent a riddle."]
    (tmp_path / "questions.jsonl").write_text(jsonl({"question": question} for question in questions))
    (tmp_path / "chats.jsonl").write_text(jsonl([{"conversation": [{"role": "user", "content": questions[1]}]}]))
    follow(cluster, "sampling.md", tmp_path)
    rows = [
        *pq.read_table(tmp_path / "samples.parquet").to_pylist(),
        json.loads((tmp_path / "replies.jsonl").read_text()),
    ]
    assert [(len(row["output"]), len(row["finish_reason"])) for row in rows] == [(8, 8)] * 3
    assert all(len(set(row["output"])) > 1 and set(row["finish_reason"]) <= {"stop", "length"} for row in rows)


def test_embedding(cluster, tmp_path):
    lake = cluster.store.of_user("lake")
    lake.ensure_bucket()
    table = pa.table(
        {"id": [2**63 - 1, 2, 3, 4], "text": ["A cat sleeps.", "A kitten naps.", "利率上升", "long " * 999]}
    )
    pq.write_table(table, saved := io.BytesIO())
    lake.put("passages/part-0.parquet", saved.getvalue())
    lake.put("passages/_SUCCESS", b"")
    follow(cluster, "embedding.md", tmp_path)
    manifest, part = (lake.read(item.key, 0, item.size) for item in lake.under("vectors/"))
    result = pq.read_table(io.BytesIO(part))
    assert re.fullmatch("[0-9a-f]{40}", json.loads(manifest)["model"]["revision"])
    assert (result.select(["id", "text"]), result["output"].type) == (table, pa.list_(pa.float32(), 384))
    cat, kitten, rates, long = result["output"].to_pylist()
    assert math.dist(cat, kitten) < math.dist(cat, rates)
    assert math.isclose(math.hypot(*long), 1, abs_tol=0.01)
