"""Reviewing a sample of a job's rows."""

import csv
import io
import json

from headrace.jobs.quality.review_order import shuffled
from headrace.jobs.quality.statistics import wilson_interval
from tests.api.routes.test_jobs import create, ended
from tests.support.batches import Submitted, jsonl
from tests.support.cluster import until

LABELS = ["card", "refund", "other"]
# Each of `a` and `b` has what one prompt answers. A is wrong in every third row, and B in every tenth.
ROWS = [
    {"n": n, "a": LABELS[n % 3 == 0], "b": LABELS[n % 10 == 0], "truth": "card", "Right_Answer": "-"}
    for n in range(1, 41)
]


def run(cluster, column="a", table=None, **asked):
    asked = {"prompt": f"{{{{ n }}}} SAY {{{{ {column} }}}}", "choices": LABELS} | asked
    return ended(cluster, create(cluster, table or jsonl(ROWS), **asked))


def call(cluster, method, job, tail="", body=None, status=200, **query):
    reply = cluster.http.request(method, f"/v1/jobs/{job.id}/review{tail}", json=body, params=query)
    assert reply.status_code == status, reply.text
    return reply.json() if status == 200 else reply.json()["error"]["message"]


def listed(cluster, job, limit=1000, **query):
    return call(cluster, "GET", job, "/rows", limit=limit, **query)["data"]


def put(cluster, job, place, status=200, **verdict):
    return call(cluster, "PUT", job, f"/rows/{place}", verdict, status)


def test_verdicts_are_kept_counted_downloaded_and_deleted_with_the_job(cluster):
    job = run(cluster, name="tickets.csv")
    rows = listed(cluster, job)
    assert [row["place"] for row in rows] == list(range(1, 41))
    right, wrong = ([row for row in rows if row["output"] == label] for label in ("card", "refund"))
    assert put(cluster, job, right[0]["place"], correct=True)["verdict"] == {"correct": True, "answer": "card"}
    assert put(cluster, job, right[1]["place"], answer=" CARD")["verdict"] == {"correct": True, "answer": "card"}
    assert put(cluster, job, wrong[0]["place"], correct=False)["verdict"] == {"correct": False, "answer": None}
    put(cluster, job, wrong[1]["place"], correct=True)
    assert put(cluster, job, wrong[1]["place"], answer="card")["verdict"] == {"correct": False, "answer": "card"}
    assert put(cluster, job, 40, correct=False)["next"] is None
    last = max(row["place"] for row in right[:2] + wrong[:2])
    assert call(cluster, "DELETE", job, "/rows/40") == {
        "id": f"{job.id}/review",
        "size": 40,
        "rows": 4,
        "correct": 2,
        "accuracy": 0.5,
        "interval": list(wilson_interval(2, 4)),
        "answers": 3,
        "skipped": last - 4,
        "next": last + 1,
        "answer_column": "right_answer_1",
    }
    page = call(cluster, "GET", job, "/rows", after=wrong[1]["place"] - 1, limit=1)
    assert page["has_more"] and page["data"] == [wrong[1] | {"verdict": {"correct": False, "answer": "card"}}]
    reply = cluster.http.get(f"/v1/jobs/{job.id}/review/results", params={"format": "csv"})
    assert "tickets-review.csv" in reply.headers["content-disposition"]
    saved = list(csv.reader(io.StringIO(reply.content.decode("utf-8-sig"))))
    assert saved[0] == [*ROWS[0], "output", "correct", "right_answer_1"]
    assert {int(row[0]): row[-3:] for row in saved[1:]} == {
        right[0]["row"]: ["card", "true", "card"],
        right[1]["row"]: ["card", "true", "card"],
        wrong[0]["row"]: ["refund", "false", ""],
        wrong[1]["row"]: ["refund", "false", "card"],
    }
    assert "not one of the choices" in put(cluster, job, 1, 400, answer="cash")
    assert "max_body_bytes" in put(cluster, job, 1, 413, answer=" " * 5 * 2**20)
    assert "Give either" in put(cluster, job, 1, 400, correct=True, answer="card")
    assert "no place 41" in put(cluster, job, 41, 404, correct=True)
    cluster.client.delete(job)
    assert not cluster.db.all("SELECT place FROM judgments WHERE job_id = :id", id=job.id)


def test_the_order_spans_every_segment_with_folded_and_failed_rows(cluster):
    cells = [{"n": n % 300, "a": "REFUSE" if n % 50 == 0 else "card"} if n % 7 else {"n": n} for n in range(1, 1201)]
    job = run(cluster, table=jsonl(cells), choices=["card", "refund"])
    assert cluster.db.number("SELECT count(*) FROM segments WHERE job_id = :id", id=job.id) > 1
    assert job.raw["speed"]["rows_folded"]
    recorded = list(cluster.client.rows(job.id))
    rows = listed(cluster, job)
    assert rows == [
        recorded[number - 1] | {"place": place, "verdict": None}
        for place, number in enumerate(shuffled(job.id, 1200), 1)
    ]
    assert not call(cluster, "GET", job, "/rows", after=999)["has_more"]
    failed, whole = (next(row["place"] for row in rows if bool(row["error"]) == fails) for fails in (True, False))
    assert "no usable answer" in put(cluster, job, failed, 400, correct=True)
    assert put(cluster, job, failed, correct=False)["verdict"] == {"correct": False, "answer": None}
    assert put(cluster, job, whole, correct=False)["verdict"] == {"correct": False, "answer": "refund"}


def test_only_the_rows_that_an_ended_table_job_ran_can_be_reviewed(cluster):
    job = create(cluster, jsonl([{"text": "quick"}, {"text": "WAIT"}]), prompt="{{ text }}")
    until(lambda: list(cluster.client.rows(job.id)))
    assert "once it has ended" in call(cluster, "GET", job, status=409)
    cluster.client.cancel(job)
    assert [row["row"] for row in listed(cluster, ended(cluster, job))] == [1]
    for asked, cause in (({"params": {"n": 2}}, "several answers"), ({"task": "embed"}, "numbers")):
        other = create(cluster, jsonl(ROWS), prompt="{{ a }}", model="idle", **asked)
        assert cause in call(cluster, "GET", other, status=400)
    batch = Submitted.of(cluster, ["a"])
    assert "is a batch" in call(cluster, "GET", batch, status=400)
    assert cluster.http.get(f"/v1/jobs/{batch.id}/request").status_code == 400


def test_a_jobs_request_has_only_what_was_asked(cluster):
    def request_of(job):
        return cluster.http.get(f"/v1/jobs/{job.id}/request").json()

    table = cluster.upload(jsonl(ROWS))
    asked = {
        "input": table,
        "name": "mine",
        "model": "fake",
        "prompt": "SAY {{ a }}",
        "truncate": {"column": "a", "max_chars": 9},
        "examples": {"input": table, "answer": "truth", "limit": 1},
        "choices": {"refund": "", "card": "Cards"},
        "confidence": True,
        "params": {"seed": 2**62 + 1},
    }
    job = cluster.client.create_job(**asked, priority=0, output={"format": "jsonl"}, read={"header": True})
    assert json.dumps(request_of(job)) == json.dumps(asked)
    retry = cluster.client.retry(ended(cluster, job), min_confidence=0.5, output={"format": "csv"})
    assert request_of(retry) == asked | {"output": {"format": "csv"}}
    failed = ended(cluster, create(cluster, jsonl(ROWS * 500) + "not JSON", prompt="{{ n }}", model="idle"))
    assert (failed.status, list(request_of(failed))) == ("failed", ["input", "model", "prompt"])
