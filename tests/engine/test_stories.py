"""The commands in the stories of the docs, run as written."""

import csv
import io
import json
import math
import os
import re
import subprocess
import sys
from collections import Counter
from datetime import datetime
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Literal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic

from tests.support.batches import jsonl
from tests.support.cluster import outside_env
from tests.support.documents import SCAN, pdf
from tests.support.manual import code_blocks
from tests.support.real import MINILM

# It is past the manual's limit of 2,000 characters, in few tokens.
LONG_TICKET = "Some" + " misunderstanding" * 120
TICKETS = ["My card was stolen!", "Where is my refund?", 'The transfer to "Sam"\nnever arrived.', LONG_TICKET]


def follow(cluster, page, folder):
    return run_script(cluster, "\n".join(code_blocks("sh", page)), folder)


def run_script(cluster, script, folder):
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


def test_documents(cluster, tmp_path):
    (tmp_path / "invoices").mkdir()
    (tmp_path / "invoices/a.pdf").write_bytes(pdf("Acme Ltd\nInvoice number: A-17\nDate: 2026-03-01\nTotal: 12.50"))
    (tmp_path / "invoices/b.pdf").write_bytes(pdf(SCAN))
    (script,) = code_blocks("sh", "documents.md")
    script = script.replace("HuggingFaceTB/SmolLM2-1.7B-Instruct", "smol").rstrip()
    assert "Exit code 3" in run_script(cluster, f'{script} || echo "Exit code $?"', tmp_path)
    header, *rows = openpyxl.load_workbook(tmp_path / "invoices.xlsx").active.values
    read, scanned = (dict(zip(header, row, strict=True)) for row in rows)
    assert (read["path"], read["error"], read["date"], read["total"]) == ("a.pdf", None, datetime(2026, 3, 1), 12.5)
    assert scanned["error"].startswith("unreadable_file: b.pdf: ") and scanned["output"] is None


def test_a_class_with_a_set_an_id_and_a_decimal_runs(cluster):
    class Order(pydantic.BaseModel):
        tags: set[Literal["card", "refund"]] = pydantic.Field(max_length=3)
        key: pydantic.UUID4
        total: Decimal = pydantic.Field(ge=0, le=99)

    asked = {"model": "smol", "prompt": "{{ text }}", "schema": Order, "params": {"max_tokens": 200}}
    (row,) = cluster.client.run(pa.table({"text": ["A refund of 12.50 to my card"]}), **asked).to_pylist()
    answer = json.loads(row["output"])
    assert (row["error"], sorted(row["tags"])) == (None, sorted(set(answer["tags"])))
    assert float(row["total"]) == float(answer["total"])


def test_scoring(cluster, tmp_path):
    topics = {"My card is lost": "Card", "I want my money back": "refund", "How do I add money?": "top up"}
    rows = [(f"{text} ({n})", topic if n < 3 else "") for n in range(4) for text, topic in topics.items()]
    with (tmp_path / "tickets.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("Ticket text", "topic"), *rows])
    printed = follow(cluster, "scoring.md", tmp_path)
    whole, calibrated, second, first = (cluster.client.job(job) for job in islice(cluster.client.jobs(), 4))
    assert [job.score["rows"] for job in (first, second, calibrated, whole)] == [9] * 4
    assert (calibrated.raw["usage"]["total_tokens"], whole.raw["speed"]["rows_reused"]) == (0, 9)
    assert whole.score["calibration"]["accuracy_before"] == first.score["accuracy"]
    assert printed.count("with a 95% interval") == 4 and "of the 9 rows that both ran" in printed
    labelled, wrong = (list(csv.DictReader((tmp_path / name).open())) for name in ("labelled.csv", "wrong.csv"))
    marks = [json.dumps(row["output"] == row["topic"].lower()) if row["topic"] else "" for row in labelled]
    assert ([row["correct"] for row in labelled], len(wrong)) == (marks, 9 - first.score["correct"])

    frame = pa.table(dict(zip(("text", "topic"), zip(*rows[:2], strict=True), strict=True)))
    exec(*code_blocks("python", "gold.md"), names := {"client": cluster.client, "frame": frame})
    assert len(names["wrong"]) == 2 - names["b"].score["correct"]


def test_agreement(cluster, tmp_path):
    texts = ["My card number {} was stolen.", "Refund order {}, please.", "Transfer {} never arrived."]
    with (tmp_path / "tickets.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["Ticket text"], *([texts[n % 3].format(n)] for n in range(599)), [LONG_TICKET * 2]]
        )
    run, *later = code_blocks("sh", "agreement.md")
    run = run.replace("HuggingFaceTB/SmolLM2-1.7B-Instruct", "smol").replace(MINILM, "minilm")
    assert "That is agreement with the model, and not accuracy." in run_script(cluster, run, tmp_path)
    job = next(cluster.client.jobs())
    assert "Audited rows  Agreement  Label" in run_script(cluster, "\n".join([f"job={job.id}", *later]), tmp_path)
    labelled = list(csv.DictReader((tmp_path / "labelled.csv").open()))
    models_own = cluster.client.results(next(cluster.client.jobs())).to_pylist()
    assert Counter(row["model"] for row in labelled)["minilm"] == job.agreement["proxy_rows"] >= 100
    assert {row["model"] for row in models_own} == {"smol"}
    assert sum(one["output"] != other["output"] for one, other in zip(labelled, models_own, strict=True)) <= 30


def test_a_vote_is_among_the_models_own_samples(cluster):
    asked = {"model": "smol", "prompt": "{{ text }}", "choices": ["red", "green", "blue"], "params": {"n": 9}}
    table = pa.table({"text": ["Pick a colour.", "Any colour will do."]})
    job = cluster.client.wait(cluster.client.create_job(input=table, **asked, vote=True))
    rows = list(cluster.client.rows(job))
    votes = [Counter(each["message"]["content"] for each in row["response"]["body"]["choices"]) for row in rows]
    assert [each.total() for each in votes] == [9, 9]
    for row, counts in zip(rows, votes, strict=True):
        assert row["confidence"] == counts[row["output"]] / 9 == max(counts.values()) / 9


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
