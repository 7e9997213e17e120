import uuid
from datetime import date

import pytest

from headrace.client import ApiError, Client
from tests.api.routes.test_jobs import PROMPT, tickets
from tests.support.cluster import until


@pytest.fixture
def owner():
    # A spreadsheet would run this name as a formula.
    return f"@{uuid.uuid4().hex}"


@pytest.fixture
def client(cluster, owner):
    return Client(cluster.url, cluster.key_for(owner))


def submit(cluster, client, *texts, model="fake", **fields):
    table = cluster.upload(tickets(*texts), client=client)
    return client.create_job(input=table, model=model, prompt=PROMPT, params={"temperature": 0}, **fields)


def counts(client, *days):
    return [(each["model"], each["jobs"], each["rows"], each["output_tokens"]) for each in client.usage(*days)]


def test_usage_outlives_its_jobs_and_leaves_out_the_rows_that_did_not_run(cluster, client, owner):
    assert client.usage() == []
    first = client.wait(submit(cluster, client, "a", "a", "b", "REFUSE"))
    assert counts(client) == [("fake", 1, 4, 6)]
    reusing = client.wait(submit(cluster, client, "a", "b", "c", reuse=first.id))
    assert counts(client) == [("fake", 2, 5, 9)]
    retry = client.wait(client.retry(first))
    assert counts(client) == [("fake", 3, 6, 9)]
    cancelled = client.wait(client.cancel(submit(cluster, client, "d", model="idle")))
    for job in (first, reusing, retry, cancelled):
        client.delete(job)
    assert counts(client) == [("fake", 3, 6, 9), ("idle", 1, 0, 0)]

    own = client.usage()
    assert own[0]["input_tokens"] == first.raw["usage"]["input_tokens"] + reusing.raw["usage"]["input_tokens"] == 30
    assert [each for each in cluster.client.usage() if each["owner"] == owner] == own
    assert Client(cluster.url, cluster.key_for("stranger")).usage() == []


def test_rows_count_on_the_day_that_they_ran(cluster, client):
    job = submit(cluster, client, "a", "b", "WAIT c")
    until(lambda: counts(client) == [("fake", 1, 2, 6)])
    cluster.db.all("UPDATE usage SET day = '2020-02-29' WHERE job_id = :id", id=job.id)
    cluster.gate.touch()
    client.wait(job)
    assert counts(client) == [("fake", 1, 3, 9)]
    assert counts(client, "2020-02-29", date(2020, 2, 29)) == [("fake", 1, 2, 6)]
    assert counts(client, "2020-03-01") == [("fake", 1, 1, 3)]
    assert counts(client, None, "2020-02-28") == []


def test_usage_as_csv(cluster, client, owner, tmp_path):
    client.wait(submit(cluster, client, "a"))
    client.download_usage(tmp_path / "usage.csv", since="2020-01-01")
    header, row = (tmp_path / "usage.csv").read_text().splitlines()
    assert header == "owner,model,jobs,rows,input_tokens,cached_tokens,output_tokens"
    assert row == f"'{owner},fake,1,1,10,{client.usage()[0]['cached_tokens']},3"


@pytest.mark.parametrize(
    ("days", "param"),
    [(["last month"], "since"), ([None, "2021-02-29"], "until"), (["2021-01-02", "2021-01-01"], "since")],
)
def test_a_bad_span_is_refused(client, days, param):
    with pytest.raises(ApiError, match=r"YYYY-MM-DD|after until") as refusal:
        client.usage(*days)
    assert (refusal.value.status, refusal.value.param) == (400, param)
