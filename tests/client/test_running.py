"""`run` and `results`, on Arrow. test_frames.py has pandas and Polars."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pydantic
import pytest

from headrace.client import ApiError, Client, HeadraceError, JobFailed, JobWarning
from tests.support.cluster import until
from tests.support.fake_engine import answer_to

ASK = {"model": "fake", "prompt": "{{ text }}"}
HELD = pa.table({"text": ["go", "WAIT"]})
SHOTS = pa.table({"text": ["Lost it", "Money back"], "label": ["card", "refund"]})

pytestmark = pytest.mark.filterwarnings("error::headrace.client.JobWarning")


class Ticket(pydantic.BaseModel):
    urgent: bool
    count: int | None


def files(client):
    return client.request("GET", "/files")["data"]


def interrupted(client, monkeypatch, method, frame, **fields):
    """Ctrl-C, as the service answers this method, or as the wait begins."""
    real = getattr(client, method)

    def interrupt(*arguments, **options):
        if method != "wait":
            real(*arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(client, method, interrupt)
        client.run(frame, **ASK | fields)


def test_a_table_comes_back_with_its_types_and_a_retry_joins_it_too(client, capsys):
    table = pa.table(
        {
            "text": ['SAY {"urgent": true, "count": 3}', "REFUSE", "beyond the limit"],
            "output": pa.array([7, 8, 7]).dictionary_encode(),
            "at": pa.array([1, 2, 3], pa.timestamp("s", "Asia/Tokyo")),
            "score": [float("nan"), 1.5, None],
            "empty": pa.array([{}, {}, {}]),
        },
        metadata={"source": "crm"},
    )
    with pytest.warns(JobWarning, match=r"1 of 2 rows failed in job_\w+, and the column 'error'") as caught:
        result = client.run(table, **ASK, schema=Ticket, limit=2)
    assert caught[0].filename == __file__
    assert result.schema.names[5:] == ["output_1", "finish_reason", "error", "urgent", "count"]
    assert result.select(range(5)).schema.equals(table.schema, check_metadata=True)
    assert result["count"].to_pylist() == [3, None]
    assert files(client) == [] and capsys.readouterr().err == ""

    retry = client.retry(client.last_job, prompt='SAY {"urgent": false, "count": {{ output }}}')
    for like in (table, result):
        again = client.results(retry, like=like)
        assert again.schema.equals(result.schema) and again["count"].to_pylist() == [3, 8]
    with pytest.raises(ApiError, match="no model 'typo'"):
        client.run(table, **ASK | {"model": "typo"})
    assert client.last_job.id == retry.id
    with pytest.warns(JobWarning, match="not the input of job_.*'text' has other values"):
        assert client.results(retry.id, like=table.take([1, 0, 2]))["text"] == result["text"]
    assert client.results(retry)["count"].to_pylist() == [3, 8]


def test_a_path_an_id_and_a_preview(client, tmp_path):
    path = tmp_path / "in.csv"
    path.write_text("n,text\n1,a\n2,b\n")
    like = pa.record_batch({"n": [1, 2], "text": ["a", "b"]})
    result = client.run(path, like=like, **ASK)
    assert isinstance(result, pa.RecordBatch) and result["n"] == like["n"]
    shown = client.preview(input=like, **ASK, schema=Ticket)
    assert shown["prompts"][1]["messages"][0]["content"].startswith("b\n\nAnswer in JSON")
    assert shown["output_columns"]["schema.urgent"] == "urgent"
    assert files(client) == []
    assert client.run(client.upload(path), **ASK)["output"].to_pylist() == [answer_to("a"), answer_to("b")]
    assert len(files(client)) == 1


@pytest.mark.parametrize("method", ["create_job", "wait"])
def test_an_interrupted_call_resumes_and_a_finished_one_does_not(client, cluster, monkeypatch, method):
    interrupted(client, monkeypatch, method, HELD)
    (job,) = client.jobs()
    cluster.gate.touch()
    with Client(*client._identity) as other:
        other.upload = None
        result = other.run(pa.concat_tables([HELD.slice(0, 1), HELD.slice(1)]), **ASK)
    assert other.last_job.id == job.id and files(client) == []
    assert sorted(cluster.engine_runs()) == sorted(result["output"].to_pylist())
    interrupted(client, monkeypatch, "wait", HELD)
    assert client.last_job.id != job.id


def test_examples_are_known_by_their_content_and_leave_no_upload(client, monkeypatch, tmp_path):
    def job_of(shots):
        interrupted(client, monkeypatch, "wait", HELD, examples={"input": shots, "answer": "label"})
        return client.last_job.id

    interrupted(client, monkeypatch, "create_job", HELD, examples={"input": SHOTS, "answer": "label"})
    (first,) = client.jobs()
    with monkeypatch.context() as patch:
        patch.setattr(client, "upload", None)
        assert job_of(SHOTS.take([0, 1])) == first.id
    assert job_of(SHOTS.slice(1)) != first.id

    path = tmp_path / "shots.csv"
    path.write_text("text,label\nLost it,card\n")
    asked = {**ASK, "input": HELD, "examples": {"input": path, "answer": "label", "limit": 1}}
    assert [turn["content"] for turn in client.preview(**asked)["prompts"][0]["messages"]] == ["Lost it", "card", "go"]
    assert client.create_job(**asked, idempotency_key="k").id == client.create_job(**asked, idempotency_key="k").id
    assert files(client) == []


def test_each_propertys_confidence_is_joined(client):
    table = pa.table({"text": ['SAY {"urgent": true, "count": 3}']})
    result = client.run(table, **ASK, schema=Ticket, confidence=True)
    assert {"urgent", "urgent_confidence", "confidence"} <= set(result.column_names)
    assert result["urgent_confidence"].type == result["confidence"].type == pa.float64()


def test_a_changed_or_cancelled_call_is_a_new_job(client, monkeypatch):
    def job_of(frame, **fields):
        interrupted(client, monkeypatch, "wait", frame, **fields)
        return client.last_job.id

    first = job_of(HELD)
    assert job_of(HELD) == first
    client.cancel(first)
    assert len({first, job_of(HELD), job_of(HELD.slice(1)), job_of(HELD, params={"seed": 1})}) == 4


def test_the_same_call_twice_at_once_is_two_jobs_and_cancelling_returns_the_frame(client):
    def answered():
        return [job for job in client.jobs() if job.request_counts.completed]

    with pytest.warns(JobWarning) as caught, ThreadPoolExecutor() as pool:
        calls = [pool.submit(client.run, HELD, **ASK) for _ in range(2)]
        until(lambda: len(answered()) == 2)
        for job in answered():
            client.cancel(job)
        assert [call.result()["output"].to_pylist() for call in calls] == [[answer_to("go"), None]] * 2
    assert sum("ended as cancelled, with 1 of 2 rows answered" in str(each.message) for each in caught) == 2


def test_a_failed_job_raises_its_cause(client, tmp_path):
    # Past the rows that are read on submitting.
    (tmp_path / "in.jsonl").write_text('{"other": 1}\n' * 10_000)
    with pytest.raises(JobFailed, match=r"job_\w+ failed. unknown_column: .* no column or field 'text'"):
        client.run(tmp_path / "in.jsonl", **ASK)
    assert client.last_job.status == "failed"
    assert list(tmp_path.glob("state/headrace/calls/*")) == []


@pytest.mark.parametrize(
    ("given", "fields", "words"),
    [
        (HELD.slice(0, 0), {}, "The frame has no rows"),
        ([{"text": "a"}], {}, "input must be a pandas or Polars frame.* not a list"),
        ("in.csv", {}, r"give Path\('in.csv'\)"),
        ("file-1", {"like": "pandas"}, "like must be a pandas"),
        (HELD, {"schema": int}, "schema must be a JSON Schema or a Pydantic class"),
        (HELD, {"model": None}, "Choose a model with model=. This service has: fake, gpt-4o-mini, idle"),
        (HELD, {"prompt": "{{ txet }}"}, "no column or field 'txet'"),
        (HELD, {"examples": SHOTS}, "examples must be a dict with an input and an answer"),
        (HELD, {"examples": {"input": "a.csv", "answer": "label"}}, r"In the examples: .*give Path\('a.csv'\)"),
        (HELD, {"examples": {"input": SHOTS, "answer": "lable"}}, "In the examples: .*'lable'"),
        (HELD, {"no_such_field": 1}, "no_such_field"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(client, tmp_path, given, fields, words):
    with pytest.raises(HeadraceError, match=words):
        client.run(given, **ASK | fields)
    assert files(client) == [] and list(tmp_path.glob("state/headrace/calls/*")) == []


def test_an_alias_is_not_a_second_model(client, monkeypatch):
    with pytest.raises(ApiError, match="Choose a model"):
        client.preview(prompt="Hi")
    listed = [model for model in client.request("GET", "/models")["data"] if model["id"] in ("gpt-4o-mini", "fake")]
    with monkeypatch.context() as patch:
        patch.setattr(client, "request", lambda *_: {"data": listed})
        assert len(listed) == 2 and client._only_model() == "fake"


def test_importing_the_client_loads_no_server_and_no_frames():
    code = "import sys, headrace.client; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split())
    ours = {name for name in loaded if name.startswith("headrace.") and not name.startswith("headrace.client")}
    assert ours == set()
    assert loaded.isdisjoint({"pandas", "polars", "pyarrow", "tqdm", "pydantic"})


def test_pieces_and_a_chain_come_back_beside_the_frames_rows(client):
    table = pa.table({"id": pa.array([7, 8], pa.int8()), "text": ["w0 w1 w2", "w3"]})
    pieces = client.run(table, **ASK, chunk={"column": "text", "max_tokens": 2})
    chained = client.run(client.last_job, like=table, model="fake", prompt="{{ output }}", output_column="again")
    assert pieces.select(["id", "text", "chunk"]).to_pydict() == {
        "id": [7, 7, 8],
        "text": ["w0 w1 ", "w2", "w3"],
        "chunk": [1, 2, 1],
    }
    assert chained.select(pieces.column_names) == pieces
    assert chained["again"].to_pylist() == [answer_to(output) for output in pieces["output"].to_pylist()]


@pytest.mark.parametrize("kind", ["frame", "file", "folder"])
def test_a_key_gives_the_same_job_for_the_same_content_and_refuses_other_content(cluster, tmp_path, kind):
    def create(text):
        (tmp_path / "t.csv").write_text(f"text\n{text}\n")
        given = {"frame": pa.table({"text": [text]}), "file": tmp_path / "t.csv", "folder": tmp_path}[kind]
        return cluster.client.create_job(input=given, model="fake", prompt="{{ text }}", idempotency_key=f"a {kind}")

    assert create("a").id == create("a").id
    with pytest.raises(ApiError, match="from a different request"):
        create("b")
