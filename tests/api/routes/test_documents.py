"""Jobs on folders: documents, a Delta table, and a CSV that goes back as it came."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

from headrace.client.sampling import drawn_rows
from headrace.formats.tables.options import ReadOptions
from headrace.formats.tables.reading import read_table
from headrace.jobs.endpoints.media import data_url
from headrace.storage import inputs
from tests.support.documents import SCAN, pdf
from tests.support.fake_engine import answer_to
from tests.support.media import picture

SAY = {"model": "fake", "prompt": "SAY {{ text }}"}


def result(cluster, job, format="jsonl"):
    job = cluster.client.wait(job)
    content = cluster.http.get(f"/v1/jobs/{job.id}/results", params={"format": format}).content
    return list(map(json.loads, content.splitlines())) if format == "jsonl" else content


def test_a_local_folder_is_chunked_retried_reused_and_chained(cluster, tmp_path):
    client = cluster.client
    for name, content in {"a.pdf": pdf("one two three"), "b.pdf": pdf(SCAN), "c.md": b"four"}.items():
        (tmp_path / name).write_bytes(content)
    asked = SAY | {"chunk": {"column": "text", "max_tokens": 2}}
    first = client.create_job(input=tmp_path, **asked)
    rows = result(cluster, first)
    wanted = [("a.pdf", 1, "one two"), ("a.pdf", 2, "three"), ("b.pdf", 1, ""), ("c.md", 1, "four")]
    assert [(row["path"], row["chunk"], (row["output"] or "").strip()) for row in rows] == wanted
    assert rows[2]["error"].startswith("unreadable_file: b.pdf: ") and "scanned" in rows[2]["error"]
    assert list(rows[0]) == ["path", "text", "chunk", "output", "finish_reason", "error"]
    assert result(cluster, client.retry(first)) == rows
    chained = result(cluster, client.create_job(input=first, model="fake", prompt="SAY {{ path }}"))
    assert [row["output_1"] for row in chained] == ["a.pdf", "a.pdf", None, "c.md"]

    (tmp_path / "b.pdf").write_bytes(pdf("five"))
    again = client.wait(client.create_job(input=tmp_path, reuse=first, **asked))
    assert (again.raw["speed"]["rows_reused"], again.request_counts.completed) == (3, 4)


def test_a_prefix_gives_a_sample_of_its_documents_and_its_photos(cluster):
    for n in range(40):
        cluster.lake.put(f"shared/notes/{n:02}.txt", str(n).encode())
    rows = result(cluster, cluster.client.create_job(input="s3://lake/shared/notes/", sample=3, **SAY))
    assert [row["output"] for row in rows] == list(map(str, drawn_rows(40, 3, 0)))

    red = picture("red")
    for name, content in {"_DSC1.PNG": red, "scan.pdf": pdf(SCAN, SCAN), ".hidden.png": red}.items():
        cluster.lake.put(f"shared/photos/{name}", content)
    asked = {"model": "fake", "prompt": "Describe.", "images": ["image"], "read": {"pages": True}}
    job = cluster.client.create_job(input="s3://lake/shared/photos/", **asked)
    rows = result(cluster, job)
    places = [(row["path"], row["page"], row["error"]) for row in rows]
    assert places == [("_DSC1.PNG", 1, None), ("scan.pdf", 1, None), ("scan.pdf", 2, None)]
    assert rows[0]["output"] == answer_to(f"{data_url(red, 'image/png')} Describe.")
    assert pq.read_table(io.BytesIO(result(cluster, job, "parquet")))["image"][1].as_py().startswith(b"\xff\xd8")


def test_a_delta_table_is_read_as_it_was_when_the_job_was_submitted(cluster, tmp_path):
    def copy_to_s3():
        for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
            cluster.lake.put(f"shared/delta/{path.relative_to(tmp_path)}", path.read_bytes())

    write_deltalake(tmp_path, pa.table({"text": ["gone", "kept"]}))
    DeltaTable(tmp_path).delete("text = 'gone'")
    copy_to_s3()
    job = cluster.client.create_job(input="s3://lake/shared/delta/", **SAY)
    write_deltalake(tmp_path, pa.table({"text": ["later"]}), mode="overwrite")
    copy_to_s3()
    # The job may have been planned by now, so its input is read again as a later attempt would.
    stored = inputs.sources(cluster.store, inputs.of_job(cluster.services.db, job.id))
    (batch,) = read_table(stored, ["text"], ReadOptions(), cluster.services.settings).batches
    assert batch["text"].to_pylist() == [row["output"] for row in result(cluster, job)] == ["kept"]


def test_a_csv_keeps_its_style_through_a_chain_unless_the_job_asks_for_plain_commas(cluster):
    client, file_id = cluster.client, cluster.upload("\ufeffid;text\r\n1;café\r\n".encode())
    job = client.wait(client.create_job(input=file_id, output={"format": "csv"}, **SAY))
    assert result(cluster, job, "csv").decode() == "\ufeffid;text;output;finish_reason;error\r\n1;café;café;stop;\r\n"
    assert result(cluster, client.create_job(input=job, **SAY), "csv").decode().startswith("\ufeffid;text;output;")
    plain = client.create_job(input=file_id, output={"format": "csv", "plain_csv": True}, **SAY)
    assert result(cluster, plain, "csv").decode() == "id,text,output,finish_reason,error\r\n1,café,café,stop,\r\n"
