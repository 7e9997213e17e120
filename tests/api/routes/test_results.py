"""Results that go back where the input came from."""

import io
from urllib.parse import unquote

import httpx
import openpyxl
import pytest

from tests.api.routes.test_jobs import create, ended, lake_with, results, tickets
from tests.formats.tables.test_workbooks import SHOWN, formatted
from tests.support.batches import jsonl, request
from tests.support.fake_engine import answer_to


def download(cluster, job, format=None):
    ended(cluster, job)
    return cluster.http.get(f"/v1/jobs/{job.id}/results", params={"format": format} if format else {})


def rows_of(content):
    return list(openpyxl.load_workbook(io.BytesIO(content)).active.values)


def test_a_workbook_comes_back_as_a_workbook_also_from_a_retry(cluster):
    job = create(cluster, formatted(SHOWN[:3]), prompt="{{ text }}", output={"format": "xlsx"})
    reply = download(cluster, job)
    wanted = [(n, number, answer_to(text), "stop", None) for n, (number, _, text) in enumerate(SHOWN[:3], 1)]
    assert (rows_of(reply.content)[1:], reply.headers["content-type"][-5:]) == (wanted, "sheet")
    assert rows_of(download(cluster, cluster.client.retry(job.id)).content)[1:] == wanted
    assert [row["text"] for row in results(cluster, job)] == ["12.5%", "$89.50", "02134-0001"]


def test_a_batch_can_be_read_as_a_workbook(cluster):
    job = cluster.client.create_batch(cluster.upload(jsonl([request("=a", "Hi")])))
    assert rows_of(download(cluster, job, "xlsx").content)[1] == ("=a", answer_to("Hi"), "stop", None)


def test_an_answer_too_long_for_a_workbook_costs_only_the_workbook(cluster):
    texts = ["a" * 20_000, *map(str, range(5000))]
    asked = {"prompt": "SAY {{ Ticket text }}{{ Ticket text }}", "output": {"format": "xlsx"}}
    job = ended(cluster, create(cluster, tickets(*texts), **asked))
    assert (job.status, job.download_url) == ("completed", None)
    words = "Row 1 has more than 32,767 characters in the column 'output', which is Excel's limit. Choose Parquet"
    refusal = download(cluster, job)
    assert refusal.status_code == 400 and words in refusal.json()["error"]["message"] and words in job.warnings[0]
    assert [row["output"] for row in results(cluster, job)] == [text * 2 for text in texts]


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("Q3 tickets.v2.CSV.gz", "Q3 tickets.v2-results.jsonl"),
        ("请求\u202e;<a>.csv", "请求_;_a_-results.jsonl"),
        ("é" * 200, "é" * 90 + "-results.jsonl"),
        ("Sales 3/4", "Sales 3_4-results.jsonl"),
    ],
    ids=["endings", "unsafe", "long", "slash"],
)
def test_a_download_is_named_after_the_input(cluster, given, wanted):
    job = ended(cluster, create(cluster, "", input=cluster.upload(tickets("x"), given)))
    for reply in (download(cluster, job), httpx.get(job.download_url, trust_env=False)):
        assert unquote(reply.headers["content-disposition"].partition("filename*=UTF-8''")[2]) == wanted


def test_a_spark_folder_runs_as_it_is(cluster):
    name = "part-00000-89ae77fb-0feb-4d35-9682-8c80bbce48ca.c000.csv"
    files = {
        f"lang=en/{name}": b'id,text\n1,"She said \\"no\\", twice"\n2,c:\\x\\\n',
        f"lang=en/.{name}.crc": b"crc",
        f"lang=de/{name}": b"",
        f"lang=fr/{name}": b"id,text\n3,salut\n",
        "_SUCCESS": b"",
    }
    job = create(cluster, "", input=f"s3://lake/{lake_with(cluster, **files)}/in/", prompt="{{ lang }}: {{ text }}")
    wanted = ['en: She said "no", twice', "en: c:\\x\\", "fr: salut"]
    assert [row["output"] for row in results(cluster, job)] == list(map(answer_to, wanted))
    detected = ended(cluster, job).raw["detected"]
    assert (sorted(detected["skipped_files"]), detected["empty_files"]) == (["*.crc", "_SUCCESS"], [f"lang=de/{name}"])
    assert "in-results.csv" in download(cluster, job, "csv").headers["content-disposition"]


def test_reasoning_has_a_column_when_it_comes_and_yields_to_a_schemas(cluster):
    job = create(cluster, tickets(*map(str, range(20)), "THINK"), params={"n": 2})
    assert results(cluster, job, "parquet")["reasoning"].to_pylist()[-2:] == [[None, None], ["About THINK"] * 2]
    schema = {"properties": {"reasoning": {"type": "string"}}}
    text = 'SAY {"reasoning": "mine"}'
    (plain,), (thought,) = (
        results(cluster, create(cluster, tickets(t), schema=schema)) for t in (text, f"THINK{text}")
    )
    assert (plain["reasoning"], "reasoning_1" in plain) == ("mine", False)
    assert (thought["reasoning"], thought["reasoning_1"]) == ("mine", f"About THINK{text}")


@pytest.mark.parametrize(("limit", "is_cut"), [(10, True), (11, False)])
def test_a_batch_warns_when_prompts_come_to_their_limit(cluster, limit, is_cut):
    rows = [request("a", truncate_prompt_tokens=limit), request("b")]
    job = ended(cluster, cluster.client.create_batch(cluster.upload(jsonl(rows))))
    assert ["(1) came to truncate_prompt_tokens" in warning for warning in job.warnings] == [True] * is_cut
