import csv
import io
import json
import uuid

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.client import ApiError
from headrace.jobs.records import OUTCOMES
from headrace.storage.postgres import catalog
from headrace.storage.postgres.keys import OPERATOR
from headrace.storage.s3.streams import open_object
from tests.support.batches import jsonl, request
from tests.support.cluster import until
from tests.support.fake_engine import answer_to, vector_of

PROMPT = "{{ Ticket text }}"
SCHEMA = {
    "type": "object",
    "properties": {
        "topic": {"enum": ["card", "refund"]},
        "id": {"type": "integer"},
        "tags": {"type": "array", "items": {"type": "string"}},
    },
}


def create(cluster, content, **spec):
    return cluster.client.create_job(**{"input": cluster.upload(content), "model": "fake", "prompt": PROMPT, **spec})


def ended(cluster, job):
    until(lambda: cluster.client.job(job.id).ended)
    return cluster.client.job(job.id)


def results(cluster, job, format="jsonl"):
    ended(cluster, job)
    reply = cluster.http.get(f"/v1/jobs/{job.id}/results", params={"format": format})
    assert reply.status_code == 200, reply.content.decode("utf-8-sig")
    if format == "parquet":
        return pq.read_table(io.BytesIO(reply.content))
    if format == "csv":
        return list(csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig"), newline="")))
    return [json.loads(line) for line in reply.content.decode("utf-8-sig").splitlines()]


def tickets(*texts):
    return jsonl({"id": n, "Ticket text": text} for n, text in enumerate(texts, 1))


def parquet(table, **options):
    pq.write_table(table, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def test_cells_reach_the_prompt_and_the_result_as_typed(cluster):
    cells = [
        ("00123", "NA"),
        ("12345678901234567890", "None"),
        ("1e5", 'two\r\nlines, "quoted"'),
        ("-4", "{{ id }}"),
        ("5", "=1+1"),
    ]
    text = io.StringIO()
    csv.writer(text).writerows([("id", "Ticket text"), *cells])
    job = create(cluster, "\ufeff" + text.getvalue())
    wanted = [
        {"id": id, "Ticket text": cell, "output": answer_to(cell), "finish_reason": "stop", "error": None}
        for id, cell in cells
    ]
    assert results(cluster, job) == results(cluster, job, "parquet").to_pylist() == wanted
    exported = [(row["id"], row["Ticket text"]) for row in results(cluster, job, "csv")]
    assert exported == [*cells[:4], ("5", "'=1+1")]


def test_the_job_says_what_it_detected(cluster):
    content = "Export;\r\n;\r\nid;ticket TEXT \r\n1;Café fermé, 3,50 €\r\n;\r\n2;Größe\r\n".encode("cp1252")
    job = create(cluster, content)
    assert [row["ticket TEXT "] for row in results(cluster, job)] == ["Café fermé, 3,50 €", "Größe"]
    detected = ended(cluster, job).raw["detected"]
    assert (detected["separator"], detected["encoding"], detected["header_line"]) == (";", "cp1252", 3)
    assert "its encoding is a guess: cp1252" in ended(cluster, job).warnings[0]


def test_a_missing_field_fails_its_row_and_reaches_no_prompt(cluster):
    job = create(
        cluster, jsonl([{"id": 2**53 + 1, "Ticket text": "Card lost"}, {"id": 2, "Ticket text": None}, {"id": 3}])
    )
    first, null, absent = results(cluster, job)
    assert (first["id"], first["output"]) == (2**53 + 1, answer_to("Card lost"))
    assert null["error"].startswith("missing_field: The field 'Ticket text' is null in this row. To give it a default")
    assert "Ticket text" not in absent
    assert "'Ticket text' is missing" in absent["error"]
    assert results(cluster, job, "parquet")["id"].to_pylist() == [2**53 + 1, 2, 3]
    assert not {answer_to("None"), answer_to("null")} & set(cluster.engine_runs())


def test_our_columns_yield_to_the_users(cluster):
    job = create(cluster, "id,Ticket text,output\n1,Card lost,mine\n")
    (row,) = results(cluster, job)
    assert (row["output"], row["output_1"]) == ("mine", answer_to("Card lost"))
    assert ended(cluster, job).raw["output_columns"]["output"] == "output_1"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"prompt": "{{ Tiket text }}"}, "Its columns are: 'id', 'Ticket text'"),
        ({"prompt": "{Ticket text}"}, "no {{ column }}"),
        ({"promt": "x"}, "Unknown parameter: 'promt'"),
        ({"params": {"guided_choice": ["a"]}}, "successor is structured_outputs.choice"),
        ({"params": {"max_token": 5}}, "Did you mean 'max_tokens'"),
        ({"params": {"temperature": "hot"}}, "params.temperature"),
        ({"schema": {"type": "objet"}}, "schema is invalid"),
        ({"schema": {"$ref": "#/$defs/gone"}}, "does not point"),
        ({"schema": {"$ref": "http://127.0.0.1:1/schema"}}, "does not point"),
        ({"schema": SCHEMA, "choices": ["a"]}, "only one of"),
        ({"model": "nope"}, "This service has: fake"),
        ({"input": "file-nope"}, "No such file"),
        ({"truncate": {"column": "id", "max_chars": 5}}, "does not use"),
    ],
)
@pytest.mark.parametrize("content", ["id,Ticket text\n1,x\n", tickets("x")], ids=["csv", "jsonl"])
def test_a_mistake_is_refused_at_once(cluster, content, change, words):
    with pytest.raises(ApiError) as refusal:
        create(cluster, content, **change)
    assert refusal.value.status == 400
    assert words in refusal.value.message


def test_an_open_quote_is_refused_wherever_it_is(cluster):
    with pytest.raises(ApiError, match="Line 3 opens a quote"):
        create(cluster, 'id,Ticket text\n1,fine\n2,"never closed\n3,swallowed\n')
    job = ended(cluster, create(cluster, "id,Ticket text\n" + "1,late fault\n" * 10_000 + '2,"never closed\n3,x\n'))
    assert (job.status, job.errors[0].line) == ("failed", 10_002)
    assert answer_to("late fault") not in cluster.engine_runs()


def test_preview_and_limit(cluster):
    spec = {
        "input": cluster.upload(tickets(*["x" * 400] * 300)),
        "model": "fake",
        "prompt": f"{PROMPT} {'Label it. ' * 30}",
    }
    # This model has no tokenizer, so its tokens are guessed from bytes.
    seen = cluster.client.preview(**spec | {"model": "idle"}, system="Be brief.", params={"max_tokens": 4})
    assert [message["role"] for message in seen["prompts"][0]["messages"]] == ["system", "user"]
    assert (seen["estimate"]["rows"], seen["estimate"]["max_output_tokens"]) == (300, 1200)
    assert 300 * 150 < seen["estimate"]["input_tokens"] < 300 * 250
    assert "comes before 301 characters" in seen["warnings"][0]
    assert cluster.client.preview(input=spec["input"], model="fake")["columns"] == {
        "id": "int64",
        "Ticket text": "string",
    }
    assert len(results(cluster, cluster.client.create_job(**spec, limit=200))) == 200


def test_a_schema_gives_typed_columns_and_a_retry_mends_the_flagged_rows(cluster):
    good = '{"topic": "card", "id": 7, "tags": ["a"]}'
    texts = [f"SAY {good}", f"LONG SAY {good}", "SAY not json", 'SAY {"id": "x"}', "REFUSE"]
    job = create(cluster, tickets(*texts), schema=SCHEMA, params={"max_tokens": 5}, output={"format": "parquet"})
    table = results(cluster, job, "parquet")
    assert table.schema.names == ["id", "Ticket text", "output", "finish_reason", "error", "topic", "id_1", "tags"]
    assert table.schema.types[5:] == [pa.string(), pa.int64(), pa.list_(pa.string())]
    assert table["id_1"].to_pylist() == [7, None, None, None, None]
    assert table["output"].to_pylist()[1:3] == [good[:5], "not json"]
    causes = [error and error.partition(":")[0] for error in table["error"].to_pylist()]
    assert causes == [None, "cut_off", "invalid_json", "invalid_json", "invalid_request"]
    job = ended(cluster, job)
    assert "answers (3) were cut off" in job.warnings[0]
    assert pq.read_table(io.BytesIO(httpx.get(job.download_url, trust_env=False).content)) == table

    retry = ended(cluster, cluster.client.retry(job.id, params={"max_tokens": 99}))
    cluster.client.delete(job.id)
    assert results(cluster, retry, "parquet")["id_1"].to_pylist() == [7, 7, None, None, None]
    assert [cluster.engine_runs().count(answer_to(text)) for text in texts[:3]] == [1, 2, 2]


def test_the_schema_of_the_result_does_not_depend_on_the_answers(cluster):
    answered, refused = (create(cluster, tickets(text), schema=SCHEMA) for text in ('SAY {"id": 1}', "REFUSE"))
    assert results(cluster, answered, "parquet").schema == results(cluster, refused, "parquet").schema


def test_a_cancelled_job_is_finished_by_its_retry(cluster):
    job = create(cluster, tickets("done first", "WAIT for it"))
    until(lambda: cluster.client.job(job.id).request_counts.completed)
    cluster.client.cancel(job.id)
    assert results(cluster, job)[1]["error"].startswith("batch_cancelled")
    cluster.gate.touch()
    merged = results(cluster, cluster.client.retry(job.id))
    assert [row["output"] for row in merged] == [answer_to("done first"), answer_to("WAIT for it")]
    assert cluster.engine_runs().count(answer_to("done first")) == 1


@pytest.mark.parametrize("kind", ["table", "batch"])
def test_a_kept_answer_remembers_the_job_that_gave_it(cluster, kind):
    if kind == "table":
        first = create(cluster, tickets("whole", "LONG"))
    else:
        first = cluster.client.create_batch(cluster.upload(jsonl([request("a", "whole"), request("b", "LONG")])))
    second = cluster.client.retry(ended(cluster, first).id, params={"max_tokens": 99})
    third = ended(cluster, cluster.client.retry(ended(cluster, second).id))
    key = catalog.get(cluster.db, OPERATOR, third.id).outcomes_key
    origins = [result.origin for result in OUTCOMES.read(open_object(cluster.store, key))]
    assert origins == [(first.id, "fake", "one"), (second.id, "fake", "one")]


def test_truncation_cuts_only_the_named_column(cluster):
    truncate = {"column": "Ticket text", "max_chars": 5}
    rows = results(
        cluster, create(cluster, tickets("short", "far too long"), prompt=f"<{PROMPT}> Label it.", truncate=truncate)
    )
    assert [(row["Ticket text"], row["output"], row["truncated"]) for row in rows] == [
        ("short", answer_to("<short> Label it."), False),
        ("far too long", answer_to("<far t> Label it."), True),
    ]


def test_samples_of_a_messages_column(cluster):
    chats = pa.table({"chat": [[{"role": "user", "content": "Hello there"}], None]})
    job = create(cluster, parquet(chats), prompt=None, messages="chat", params={"n": 3})
    answered, failed = results(cluster, job, "parquet").to_pylist()
    assert (answered["output"], answered["finish_reason"]) == ([answer_to("Hello there")] * 3, ["stop"] * 3)
    assert failed["error"].startswith("missing_field")


def lake_with(cluster, **objects):
    prefix = f"shared/{uuid.uuid4().hex}"
    for name, content in objects.items():
        cluster.lake.put(f"{prefix}/in/{name}", content)
    return prefix


def test_embeddings_from_a_prefix_to_a_prefix(cluster):
    def part(ids, texts):
        return parquet(pa.table({"id": pa.array(ids, pa.int64()), "text": texts}))

    objects = {
        "lang=en/a.parquet": part([2**63 - 1, 2], ["one", None]),
        "lang=zh/b": part([3], ["三"]),
        "_SUCCESS": b"{}",
        "lang=en/.a.parquet.crc": b"crc",
        "_temporary/0/c.parquet": b"half",
        "empty/": b"",
    }
    prefix = lake_with(cluster, **objects)
    spec = {"input": f"s3://lake/{prefix}/in", "model": "fake", "prompt": "{{ text }}", "task": "embed"}
    job = ended(cluster, cluster.client.create_job(**spec, output={"uri": f"s3://lake/{prefix}/out"}))
    manifest = httpx.get(job.download_url, trust_env=False).json()
    assert manifest["counts"] == {"total": 3, "completed": 2, "failed": 1}
    assert (manifest["model"]["revision"], manifest["settings"]["prompt"], manifest["vector_width"]) == (
        "one",
        "{{ text }}",
        8,
    )
    (listed,) = manifest["parts"]
    table = pq.read_table(io.BytesIO(cluster.lake.read(f"{prefix}/out/{listed['name']}", 0, listed["bytes"])))
    assert table.schema.field("output").type == pa.list_(pa.float32(), 8)
    assert (table["id"].to_pylist(), table["lang"].to_pylist()) == ([2**63 - 1, 2, 3], ["en", "en", "zh"])
    vectors = [memoryview(vector_of(text, 8)).cast("f").tolist() for text in ("one", "三")]
    assert table["output"].to_pylist() == [vectors[0], None, vectors[1]]
    assert pa.array([row["output"] for row in results(cluster, job)], table["output"].type) == table["output"].chunk(0)
    with pytest.raises(ApiError, match="is not empty"):
        cluster.client.create_job(**spec, output={"uri": f"s3://lake/{prefix}/out/"})


def planned_late(cluster, job):
    """The id of a second job with this one's pinned inputs, which stands for one that was planned late."""
    late = job.id[:-4] + "0000"
    copy = "id, owner, kind, endpoint, model, spec, inputs"
    cluster.db.all(f"INSERT INTO jobs ({copy}) SELECT :late{copy[2:]} FROM jobs WHERE id = :id", late=late, id=job.id)
    return late


def test_an_object_that_changes_after_submission_fails_the_job(cluster):
    prefix = lake_with(cluster, **{"a.csv": b"text\nbefore\n"})
    job = ended(
        cluster, cluster.client.create_job(input=f"s3://lake/{prefix}/in/a.csv", model="fake", prompt="{{text}}")
    )
    assert job.status == "completed"
    cluster.lake.put(f"{prefix}/in/a.csv", b"text\nafter!\n")
    late = planned_late(cluster, job)
    assert until(lambda: cluster.client.job(late).errors)[0].code == "input_changed"


@pytest.mark.parametrize(
    ("uri", "status", "words"),
    [
        ("s3://lake/shared-not/x", 403, "not under a prefix"),
        ("s3://lake/", 403, "not under a prefix"),
        # The operator allows this bucket, but what Headrace keeps there is never an input or an output.
        ("s3://headrace/", 403, "not under a prefix"),
        ("s3://headrace/files/", 403, "not under a prefix"),
        ("s3://headrace/jobs/x", 403, "not under a prefix"),
        ("s3://lake/shared/../ana/x", 400, "not an address"),
        ("http://lake/shared/x", 400, "not an address"),
    ],
)
def test_s3_works_only_under_allowed_prefixes(cluster, uri, status, words):
    spec = {"input": cluster.upload(tickets("x")), "model": "fake", "prompt": PROMPT}
    for param, change in {"input": {"input": uri}, "output.uri": {"output": {"uri": uri}}}.items():
        reply = cluster.http.post("/v1/jobs", json=spec | change)
        assert (reply.status_code, reply.json()["error"]["param"]) == (status, param)
        assert words in reply.json()["error"]["message"]


def test_a_lone_value_goes_to_the_output_column(cluster):
    (row,) = results(cluster, create(cluster, tickets("SAY 4"), schema={"type": "integer"}, output_column="stars"))
    assert (row["stars"], row["output"], "value" in row) == (4, "4", False)


def test_a_nan_is_refused_by_its_place(cluster):
    reply = cluster.http.post("/v1/jobs", content=json.dumps({"choices": ["NaN", float("nan")]}))
    error = reply.json()["error"]
    assert (reply.status_code, error["param"]) == (400, "choices.1") and "'choices.1' is NaN" in error["message"]
