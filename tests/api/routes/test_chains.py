import io

import openpyxl
import pyarrow as pa
import pytest

from headrace.client import ApiError
from tests.api.routes.test_jobs import create, ended, parquet, results, tickets
from tests.support.batches import jsonl, request
from tests.support.cluster import until
from tests.support.fake_engine import answer_to


def then(cluster, job, prompt="{{ output }}", **spec):
    return cluster.client.create_job(input=job.id, model="fake", prompt=prompt, **spec)


def test_a_job_waits_for_its_input_and_a_row_that_failed_there_fails_with_that_reason(cluster):
    rows = [{"Ticket text": text, "order": {"id": 2**70}} for text in ("WAIT", "REFUSE")]
    first = create(cluster, jsonl(rows), output_column="topic")
    second = then(cluster, first, "{{ order.id }} {{ topic }}", output_column="summary")
    third = then(cluster, second, "{{ summary }}")
    assert (second.status, second.waiting_code) == ("validating", "input_running")
    assert second.waiting_reason == f"Waiting for its input, {first.id}, to end."
    cluster.gate.touch()
    good, bad = results(cluster, third)
    summary = answer_to(f"{2**70} {answer_to('WAIT')}")
    assert (good["order"], good["summary"], good["output"]) == ({"id": 2**70}, summary, answer_to(summary))
    assert bad["error_1"] == f"upstream_failed: The row failed in the job before. {bad['error']}"
    assert bad["error_2"].endswith("The fake engine refuses this.")
    cluster.client.delete(first.id)
    cluster.client.delete(second.id)
    assert results(cluster, cluster.client.retry(third.id)) == [good, bad]


def test_types_last_through_a_chain_and_a_flagged_answer_is_not_passed_on(cluster):
    table = pa.table({"id": pa.array([1, 2], pa.int8()), "Ticket text": ['SAY {"n": 7}', "SAY no JSON"]})
    first = ended(cluster, create(cluster, parquet(table), schema={"properties": {"n": {"type": "integer"}}}))
    seen = cluster.client.preview(input=first.id, model="fake", prompt="{{ n }}")
    assert (seen["prompts"][0]["messages"][0]["content"], seen["estimate"]["rows"]) == ("7", 2)
    result = results(cluster, then(cluster, first, "{{ n }}", output_column="again"), "parquet")
    assert result.select(range(6)) == results(cluster, first, "parquet")
    assert result["again"].to_pylist() == [answer_to("7"), None]
    assert "invalid_json" in result["error_1"][1].as_py()


@pytest.mark.parametrize("samples", [1, 2])
def test_an_answer_that_was_cut_off_is_not_passed_on(cluster, samples):
    texts = ["a", "LONG b"]
    table = create(cluster, tickets(*texts), params={"n": samples})
    batch = cluster.client.create_batch(cluster.upload(jsonl(request(text, text, n=samples) for text in texts)))
    reason = (
        "upstream_failed: The row failed in the job before. cut_off: The answer reached max_tokens before it was whole."
    )
    for job in [then(cluster, first) for first in (table, batch)]:
        assert [row["error_1"] for row in results(cluster, job)] == [None, reason]


def test_a_workbooks_numbers_last_through_a_chain(cluster):
    book = openpyxl.Workbook()
    book.active.append(["price", "Ticket text"])
    book.active.append([1.5, "a"])
    book.active["A2"].number_format = "0.00"
    book.save(saved := io.BytesIO())
    job = ended(cluster, then(cluster, create(cluster, saved.getvalue()), output={"format": "xlsx"}))
    sheet = openpyxl.load_workbook(io.BytesIO(cluster.http.get(f"/v1/jobs/{job.id}/results").content)).active
    assert (sheet["A2"].value, sheet["A2"].number_format, sheet.max_column) == (1.5, "0.00", 8)


def test_a_batchs_results_are_an_input(cluster):
    batch = cluster.client.create_batch(cluster.upload(jsonl([request("x", "a")])))
    (row,) = results(cluster, then(cluster, batch))
    assert (row["custom_id"], row["output_1"]) == ("x", answer_to(answer_to("a")))


def test_an_input_that_fails_fails_the_job_with_its_cause(cluster):
    batch = cluster.client.create_batch(cluster.upload("{}\n" * 20_000))
    job = ended(cluster, then(cluster, batch))
    assert (job.status, job.errors[0].code) == ("failed", "upstream_failed")
    assert "has no 'custom_id'" in job.errors[0].message


def test_a_waiting_job_can_be_cancelled_and_its_window_ends(cluster):
    first = create(cluster, tickets("WAIT"))
    late, cancelled = then(cluster, first, completion_window="0.1s"), cluster.client.cancel(then(cluster, first).id)
    assert [ended(cluster, job).status for job in (late, cancelled)] == ["expired", "cancelled"]
    assert not cluster.client.job(first.id).ended


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"prompt": "{{ outpt }}"}, "Its columns are: 'id', 'Ticket text', 'output'"),
        ({"output_column": "Output"}, "has a column 'Output' already"),
        ({"read": {"sheet": "A"}}, "read is for files"),
    ],
)
def test_a_mistake_in_the_next_step_is_refused_while_the_first_runs(cluster, asked, words):
    first = create(cluster, tickets("WAIT"))
    until(lambda: cluster.client.job(first.id).status == "in_progress")
    with pytest.raises(ApiError, match=words):
        then(cluster, first, **asked)
