"""A review as the next job's gold or examples."""

import json
import re

import openpyxl
import pyarrow as pa
import pytest

from headrace.client import ApiError
from tests.api.routes.test_jobs import create, ended, results
from tests.api.routes.test_reviews import LABELS, ROWS, run
from tests.support.batches import jsonl

ASKED = {"model": "fake", "prompt": "{{ n }} SAY {{ b }}", "choices": LABELS}


def reviewed(cluster, job, rows, answer=lambda row: "card"):
    """The review, and the rows that were given their right answer."""
    review = cluster.client.review(job)
    judged = list(review.rows())[:rows]
    for row in judged:
        review.judge(row["place"], answer=answer(row))
    return review, judged


def number_of(row):
    return int(re.search(r"(\d+) SAY", str(row["prompt"]))[1])


@pytest.mark.filterwarnings("ignore:.*Nearly every answer")
def test_a_samples_review_scores_the_next_job_in_any_format(cluster, tmp_path):
    client, frame = cluster.client, pa.Table.from_pylist(ROWS)
    a = run(cluster, sample=25, seed=3)
    review, judged = reviewed(cluster, a, 20)
    numbers = sorted(map(number_of, judged))
    book = openpyxl.Workbook()
    for cells in [ROWS[0], *(row.values() for row in ROWS)]:
        book.active.append(list(cells))
    book.save(workbook := tmp_path / "rows.xlsx")
    b = client.wait(client.create_job(input=workbook, **ASKED, sample=25, seed=3, gold=review.id))
    assert [int(row["n"]) for row in results(cluster, b) if row[review.id] == "card"] == numbers
    assert (b.score["rows"], b.score["correct"]) == (20, sum(n % 10 > 0 for n in numbers))
    compared = client.compare(a, b)
    assert compared["fixed"] == sum(n % 3 == 0 and n % 10 > 0 for n in numbers)
    assert compared["broken"] == sum(n % 3 > 0 and n % 10 == 0 for n in numbers)
    assert "review" not in b.raw["settings"] and client.job_request(b).keys() == {
        *ASKED,
        "input",
        "sample",
        "seed",
        "gold",
    }

    scored = client.run(frame, **ASKED, gold=review.id, gold_only=True)
    assert scored["n"].to_pylist() == numbers and set(scored[review.id].to_pylist()) == {"card"}
    assert client.results(client.last_job, like=frame).equals(scored)
    # This job's rows are a part of the input too, and are numbered in another way.
    second, some = reviewed(cluster, client.last_job, 3, lambda row: "other")
    rows = results(cluster, create(cluster, jsonl(ROWS), **ASKED, gold=second.id))
    assert [row["n"] for row in rows if row["correct"] is False] == sorted(map(number_of, some))

    client.delete(a)
    assert ended(cluster, client.retry(b)).score == b.score


def test_other_rows_are_refused_and_missing_answers_are_warned_of(cluster):
    client, a = cluster.client, run(cluster)

    def refusal(rows, gold=f"{a.id}/review", client=client):
        with pytest.raises(ApiError) as raised:
            client.create_job(input=cluster.upload(jsonl(rows), client=client), **ASKED, gold=gold)
        assert (raised.value.status, raised.value.param) == (400, "gold")
        return raised.value.message

    assert "Judge some rows first" in refusal(ROWS)
    review, (first,) = reviewed(cluster, a, 1)
    changed = [row | {"a": "other"} if row["n"] == first["row"] else row for row in ROWS]
    assert f"Row {first['row']} differs in 'n' or 'a'" in refusal(changed)
    assert "already" in refusal([row | {review.id: "card"} for row in ROWS])
    assert "No such job" in refusal(ROWS, client=type(client)(cluster.url, cluster.key_for("bob")))
    pieces = run(cluster, chunk={"column": "a", "max_tokens": 1})
    assert "pieces" in refusal(ROWS, f"{pieces.id}/review")

    review.judge(2, correct=False)
    warnings = client.preview(input=cluster.upload(jsonl(ROWS)), **ASKED, gold=review.id)["warnings"]
    assert any("reviewed rows (1) were judged wrong" in warning for warning in warnings)
    assert any("were judged wrong" in each for each in create(cluster, jsonl(ROWS), **ASKED, gold=review.id).warnings)


def test_a_folder_of_documents_takes_gold_for_a_schemas_answers(cluster, tmp_path):
    client = cluster.client
    for n in range(12):
        (tmp_path / f"{n:02}.txt").write_text(json.dumps({"n": n}))
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    asked = {"input": tmp_path, "model": "fake", "prompt": "SAY {{ text }}", "schema": schema}
    review, (right, wrong) = reviewed(
        cluster, client.wait(client.create_job(**asked, sample=5)), 2, lambda _: '{"n": 99}'
    )
    review.judge(right["place"], correct=True)
    for chosen in ({"sample": 5}, {"gold_only": True}):
        rows = results(cluster, client.create_job(**asked, **chosen, gold=review.id))
        scored = {row["text"]: row["correct"] for row in rows if row[review.id]}
        assert scored == {right["output"]: True, wrong["output"]: False}
    assert [row["input_row"] for row in rows] == [row["n"] + 1 for row in rows]


def test_the_rows_with_a_right_answer_are_examples(cluster):
    review, judged = reviewed(cluster, run(cluster), 2, lambda row: "other")
    review.judge(3, correct=False)
    # The input has a column of that name too.
    examples = {"input": review.id, "answer": "right_answer"}
    job = ended(cluster, create(cluster, jsonl(ROWS), **ASKED, examples=examples))
    shown = [(json.loads(row["cells"])["n"], row["answer"]) for row in job.raw["settings"]["examples"]["rows"]]
    assert shown == sorted((row["row"], "other") for row in judged)
